"""The keys of `DataConfig` as the flags of a command, so that no command lists them again."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import tyro
from pydantic.fields import FieldInfo

from stylegan.config.data import DataConfig
from stylegan.config.keys import from_flags
from stylegan.config.loading import parse_flag

Command = TypeVar("Command", bound=Callable[..., None])

_NO_FLAGS = "path", "mirror", "min_channels"  # A command has its own name for the path, and the others serve training.


def with_data_flags(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """A decorator that gives a command with `**data` a flag for each `data.*` key, such as `--label-table`.

    A flag that is not given is None.
    """

    def add_flags(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [_parameter(*item) for item in DataConfig.model_fields.items() if item[0] not in (*_NO_FLAGS, *without)]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own + added}
        return command

    return add_flags


def data_config(path: str, flags: Mapping[str, Any], *, path_flag: str) -> DataConfig:
    """Build a DataConfig from a command's flags. Only those that were given count as set.

    `path_flag` is the name that error messages use for the flag that gave `path`.
    """
    values = {key: parse_flag(value) if isinstance(value, str) else value for key, value in flags.items()}
    return from_flags(DataConfig, path_flag=path_flag, path=path, **values)


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """The keyword parameter from which tyro makes a config key's flag.

    The flag takes text, which the key's own type then parses as it would in a config file.
    """
    choices = _choices(field.annotation)
    described = tyro.conf.arg(
        help=field.description,
        metavar=f"{{{','.join(choices)}}}" if choices else "VALUE",
        help_behavior_hint="" if field.default is None else f"(default: {field.default})",
    )
    annotation = Annotated[str | None, described]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _choices(kind: Any) -> list[str]:
    if kind is bool:
        return ["true", "false"]
    if get_origin(kind) is Literal:
        return [str(choice).lower() for choice in get_args(kind)]
    return [choice for member in get_args(kind) for choice in _choices(member)]
