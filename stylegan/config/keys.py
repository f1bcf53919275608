"""The config as flat `section.key` names, which is how flags and messages spell it."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from stylegan.config.schema import Config
from stylegan.config.section import Section
from stylegan.errors import InputError

S = TypeVar("S", bound=Section)
Values = Mapping[str, Any]  # by `section.key` names
Problem = Mapping[str, Any]  # one of the errors of a ValidationError

SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
KEYS: dict[str, FieldInfo] = {name: field for name, field in Config.model_fields.items() if name not in SECTIONS} | {
    f"{name}.{key}": field for name, section in SECTIONS.items() for key, field in section.model_fields.items()
}


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a nested config to a dict with `section.key` names. An empty section is left out."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if name not in SECTIONS:
            entries = {str(name): value}
        elif isinstance(value, Mapping | None):
            entries = {f"{name}.{key}": item for key, item in (value or {}).items()}
        else:
            example = next(iter(SECTIONS[name].model_fields))
            raise InputError(f"{name} is a section, but is set to {value!r}. Put keys such as {example} under it.")
        if twice := entries.keys() & flat.keys():
            raise InputError(f"{min(twice)} is set twice. Keep one.")
        flat |= entries
    return flat


def values_of(config: Config) -> dict[str, Any]:
    return flatten(config.model_dump())


def shown(value: Any) -> str:
    """Format a config value as it is written on the command line, such as `true`, `null` or `a,b`."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def build(values: Mapping[str, Any]) -> Config:
    """Build a Config from values with `section.key` names. Raises one InputError that lists all that is wrong."""
    if unknown := [key for key in values if key not in KEYS]:
        raise InputError("\n".join(explain_unknown(key) for key in unknown))
    nested: dict[str, Any] = {name: {} for name in SECTIONS}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested[section] if section else nested)[name] = value
    return _validated(Config, nested, _explain_key)


def from_flags(section: type[S], path_flag: str = "path", **flags: Any) -> S:
    """Build a config section from command-line flags, leaving out those that are None.

    An InputError names the flag that is wrong. `path_flag` is the name of the flag for the key `path`.
    """

    def explain(problem: Problem) -> tuple[str, str]:
        key = problem["loc"][0]
        flag = f"--{path_flag if key == 'path' else key}".replace("_", "-")
        return flag, _explain_invalid(flag, problem)

    return _validated(section, {key: value for key, value in flags.items() if value is not None}, explain)


def explain_unknown(key: str, also: Iterable[str] = ()) -> str:
    """The message for an unknown config key. It suggests the nearest valid one, even from another section."""

    def likeness(valid: str) -> float:
        pairs = (key, valid), (key.rpartition(".")[2], valid.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, given.lower(), known).ratio() for given, known in pairs)

    sections = difflib.get_close_matches(key.lower(), SECTIONS, n=1, cutoff=0.7) if "." not in key else []
    return f"{key} is not a config key. Did you mean {sections[0] if sections else max([*KEYS, *also], key=likeness)}?"


def _validated(section: type[S], values: Mapping[str, Any], explain: Callable[[Problem], tuple[str, str]]) -> S:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        # A key of several types fails once for each, and the first says enough.
        messages: dict[str, str] = {}
        for name, message in map(explain, error.errors()):
            messages.setdefault(name, message)
        raise InputError("\n".join(messages.values())) from None


def _explain_key(problem: Problem) -> tuple[str, str]:
    key = ".".join(map(str, problem["loc"][: 2 if problem["loc"][0] in SECTIONS else 1]))
    message = _explain_invalid(key, problem)
    return key, message if problem["type"] == "value_error" else f"{message} {KEYS[key].description}"


def _explain_invalid(name: str, problem: Problem) -> str:
    if problem["type"] == "missing":
        return f"{name} is required. Set it in the config file, or pass --{name}."
    if problem["type"] == "value_error":
        return f"{name}: {problem['ctx']['error']}"
    value = "empty" if problem["input"] is None else repr(problem["input"])
    should = problem["msg"].replace("Input should", "it should").replace("None", "null").split(", unable to")[0]
    return f"{name} is {value}, but {should[0].lower()}{should[1:]}."
