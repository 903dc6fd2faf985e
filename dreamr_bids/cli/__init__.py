"""The commands: from arguments to a level's settings, its workflow, and an exit code."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    parser=["build_parser", "parse_settings"],
)
