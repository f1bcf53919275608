"""Reading a config file or a preset."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from stylegan.config import keys
from stylegan.config.schema import Config
from stylegan.config.stored_data import RETIRED_KEYS
from stylegan.errors import InputError
from stylegan.locations import bundled, expand_home
from stylegan.run_files.moving import run_dir_meant

FROM_PYTHON = "(from Python)"  # in place of data.path
_NULL = re.compile(r"(~|null|Null|NULL|)\Z")
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})\Z")
_MERGE = re.compile(r"<<\Z")
_LENGTH_KEYS = "train.steps", "train.kimg"
_MAX_BYTES = 1_000_000
_MAX_DEPTH = 20
_MAX_VALUES = 10_000


def load_config(source: str | os.PathLike[str] = "auto", overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a YAML file, or a preset by its name, and apply overrides such as `{"train.batch": 16}`.

    `data.path` may be left out, for a run that gets its images from `train(data=...)`.
    """
    return keys.build({"data.path": FROM_PYTHON} | load_values(source, overrides))


def load_values(source: str | os.PathLike[str], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    values, overrides = _read(path := _locate(source)), keys.flatten(overrides or {})
    if isinstance(values.get("run_dir"), str):
        values["run_dir"] = run_dir_meant(path, values["run_dir"])
    if any(overrides.get(key) is not None for key in _LENGTH_KEYS):
        values |= dict.fromkeys(_LENGTH_KEYS)
    return values | overrides


def presets() -> list[str]:
    return sorted(path.stem for path in bundled("configs").glob("*.yaml"))


def parse_flag(text: str) -> str | int | None:
    """Parse a flag's value as a config file's would be: to None, to an integer, or else left as text."""
    return None if _NULL.match(text) else _as_integer(text)


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """A YAML loader that leaves values as text, except nulls and merge keys. Each config key's type parses its own.

    YAML's guesses would make `2e-3` text, a folder named `no` false, and `010` eight.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [("tag:yaml.org,2002:null", _NULL), ("tag:yaml.org,2002:merge", _MERGE)]
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a key that is set twice in one mapping. Overriding a key from a YAML merge (`<<`) is allowed."""
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines:
                raise InputError(f"{name} is set twice, on lines {lines[name]} and {line}. Keep one.")
            lines[name] = line
        return node


def _check_size(events: Iterable[Any]) -> None:
    """Refuse a file with too many values or levels. An alias counts as all the values that it expands to."""
    values = 0
    sizes: dict[str | None, int] = {}  # By anchor.
    unclosed: list[tuple[str | None, int]] = []  # The anchor of each open collection, and the values before it.
    for event in events:
        if isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            sizes[event.anchor] = _MAX_VALUES  # An alias inside its own anchor would expand for ever.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        line = event.start_mark.line + 1
        if len(unclosed) > _MAX_DEPTH:
            raise InputError(f"Line {line} is nested deeper than the limit of {_MAX_DEPTH} levels.")
        if values > _MAX_VALUES:
            raise InputError(f"By line {line} it is above the limit of {_MAX_VALUES:,} values, with aliases expanded.")


def _as_integer(value: Any) -> Any:
    """Convert text that spells an integer to an int, and return any other value unchanged.

    A key such as `channels` accepts only ints. A key that takes text converts it back.
    """
    return int(value) if isinstance(value, str) and _INTEGER.match(value) else value


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(expand_home(source))
    if str(source) in presets() and not path.is_file():
        return bundled("configs") / f"{source}.yaml"
    if not path.exists():
        nearest = difflib.get_close_matches(path.stem, presets(), n=1)
        hint = f"Did you mean the preset {nearest[0]}?" if nearest else f"The presets are {', '.join(presets())}."
        raise InputError(f"There is no config file {source}. {hint}")
    return path


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"The file is above the limit of {_MAX_BYTES:,} bytes for a config.")
        _check_size(yaml.parse(content, _Loader))
        document = yaml.load(content, _Loader)
        if not document:
            raise InputError("The file is empty. A config needs at least run_dir and data.path.")
        if not isinstance(document, dict):
            raise InputError("A config is made of `key: value` lines, with a space after each colon.")
        return {key: _as_integer(value) for key, value in keys.flatten(document).items() if key not in RETIRED_KEYS}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Use spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if (place := content.find(":\xa0".encode())) >= 0:  # Text that was copied from a web page has them.
            number = content.count(b"\n", 0, place) + 1
            hint += f" Line {number} has a no-break space after its colon. Type a plain one."
        raise InputError(f"{path}{line}: This is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: This is not YAML text in UTF-8 ({cause}). Save it as UTF-8.") from None
