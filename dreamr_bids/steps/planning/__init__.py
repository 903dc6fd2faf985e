"""From a level's settings to what its workflow is given. A mistake is named here, at once."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    decoding=["plan_group", "plan_participant", "plan_train"],
    glm=["plan_glm"],
    selection=["plan_extract"],
    settings=["DecodingSettings", "GlmSettings", "Settings"],
)
