"""Typed JSON: the base of model.json and of every sidecar."""

import math
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_pascal

# It may be NaN, which JSON spells null.
Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]


class Record(BaseModel):
    """A checked JSON object whose keys are in PascalCase, as in BIDS."""

    model_config = ConfigDict(frozen=True, alias_generator=to_pascal, populate_by_name=True)

    def to_json(self) -> str:
        """A field that was never given is left out."""
        return self.model_dump_json(by_alias=True, exclude_unset=True, indent=2) + "\n"
