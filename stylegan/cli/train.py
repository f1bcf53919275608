"""`stylegan train`"""

import argparse
import sys
from typing import Any, Literal, NoReturn, get_args, get_origin

from stylegan.config import keys
from stylegan.config.derive import check_batch
from stylegan.config.loading import load_values, parse_flag, presets
from stylegan.errors import InputError
from stylegan.training.command import Command
from stylegan.training.placeholders import with_own_folders
from stylegan.training.preemption import Preemption

_BOOLEAN = "true|false"


def train(flags: list[str]) -> None:
    with Preemption(owns_process=True) as preemption:
        options = _parse(flags)
        texts = {key: text for key, text in vars(options).items() if key in keys.KEYS}
        overrides = {key: parse_flag(text) for key, text in texts.items()}
        config = with_own_folders(keys.build(load_values(options.config, overrides)))
        check_batch(config)
        from stylegan import runtime
        from stylegan.training import trainer
        from stylegan.training.start import Request

        command = Command(_program(flags), {"config": options.config, **texts})
        if options.dry_run:
            print(trainer.dry_run(config, options.go_back_to, command))
        else:
            runtime.reuse_freed_memory()
            trainer.train(Request(config, options.go_back_to, command=command), preemption)


def _program(flags: list[str]) -> list[str]:
    """The part of the command line before the flags, such as `python train.py`."""
    start = len(sys.orig_argv) - len(flags)
    return sys.orig_argv[:start] if sys.orig_argv[start:] == flags else [sys.executable, "-m", "stylegan", "train"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.removeprefix('argument ')}. See --help.")


def _parse(flags: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="stylegan train",
        usage="%(prog)s --config FILE [--section.key VALUE ...]",
        description="Train a model. Run the same command again to resume. A flag overrides the same key in the file.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config", default="auto", metavar="FILE", help=f"A YAML file, or a preset: {', '.join(presets())}."
    )
    parser.add_argument("--dry-run", action="store_true", help="Print the resolved config and parameter counts.")
    back = parser.add_mutually_exclusive_group()
    aside = "Later work moves to subfolders. Running the same command again continues."
    back.add_argument("--go-back-to", type=int, metavar="STEP", help=f"Continue from an earlier checkpoint. {aside}")
    back.add_argument(
        "--start-over", action="store_const", const=0, dest="go_back_to", help=f"Begin at step 0. {aside}"
    )

    groups = {name: parser.add_argument_group(name, section.__doc__) for name, section in keys.SECTIONS.items()}
    for key, field in keys.KEYS.items():
        default = "" if field.is_required() or field.default is None else f" Default: {keys.shown(field.default)}."
        text = f"{field.description}{default}".replace("%", "%%")
        group = groups.get(key.partition(".")[0], parser)
        placeholder = _placeholder(field.annotation)
        alone: dict[str, Any] = {"nargs": "?", "const": "true"} if placeholder == _BOOLEAN else {}
        group.add_argument(f"--{key}", default=argparse.SUPPRESS, metavar=placeholder, help=text, **alone)

    options, unknown = parser.parse_known_args([_respelt(flag) for flag in flags])
    if unknown and not unknown[0].startswith("-"):
        raise InputError(f"{unknown[0]} has no flag before it. Name a config as --config FILE, and quote any spaces.")
    if unknown:
        key = unknown[0].lstrip("-").partition("=")[0]
        if key == "resume":
            raise InputError(
                "There is no --resume: the same command resumes by itself. To fine-tune a network, pass --init.source."
            )
        raise InputError(keys.explain_unknown(key, also=["config", "dry-run", "go-back-to", "start-over"]))
    return options


def _respelt(flag: str) -> str:
    """Turn hyphens into underscores in a config key's flag, so that `--train.r1-gamma` works too."""
    name, equals, value = flag.partition("=")
    key = name[2:].replace("-", "_")
    return f"--{key}{equals}{value}" if name.startswith("--") and key in keys.KEYS else flag


def _placeholder(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "|".join(map(str, get_args(annotation)))
    if get_origin(annotation) is list:
        return "A,B"
    if get_args(annotation):
        return _placeholder(get_args(annotation)[0])
    return {bool: _BOOLEAN, int: "N", float: "X", str: "TEXT"}.get(annotation, "null")
