"""The base of every section of the config, and the types of value that sections share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from stylegan.locations import expand_home


def _split_at_commas(value: Any) -> Any:
    return [word.strip() for word in str(value).split(",")] if isinstance(value, str | int) else value


Location = Annotated[str, Field(min_length=1), AfterValidator(expand_home)]
# Limits that are far above real use, so that a typo is refused before it can fill the memory.
Size = Annotated[int, Field(gt=0, le=65_536)]
Steps = Annotated[int, Field(gt=0, le=2_000_000_000)]
# A list that may also be written as a flag writes it: a,b.
CommaSeparated = BeforeValidator(_split_at_commas)


class Section(BaseModel):
    """The base class of config sections. A section is immutable and refuses unknown keys.

    The docstring under each key is its help text.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
