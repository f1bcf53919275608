"""The `stylegan` command: flags and printing only, with one file for each subcommand."""

import atexit
import difflib
import gc
import importlib
import io
import os
import sys

from stylegan import code_identity
from stylegan.console import console, showing_notices
from stylegan.errors import InputError, StyleGANError

COMMANDS = {
    "train": "Train a model, or resume its run.",
    "generate": "Make images with a trained generator.",
    "mix": "Make a table of style mixtures.",
    "interpolate": "Make a looping video of a walk between seeds.",
    "project": "Find the styles that reproduce a photo, and tune the generator to it.",
    "directions": "Show the principal edit directions, or find one from examples.",
    "explore": "Choose seeds and snapshots, and steer images, in a browser.",
    "evaluate": "Score a generator or a set of images, and check for copies of the training images.",
    "compare": "Set runs side by side on one page.",
    "export": "Write a network for other programs, or for the Hugging Face hub.",
    "prepare": "Convert images to a data set zip.",
    "inspect": "List a run's checkpoints, or show one.",
    "doctor": "Check and time this machine.",
}


def main(arguments: list[str] | None = None) -> int:
    """Run a subcommand, and return its exit status."""
    name, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if arguments is None:
        _use_utf8()
        code_identity.note_start()
        gc.set_threshold(50_000)  # Importing and tracing make millions of long-lived objects, so collect rarely.
        atexit.register(gc.freeze)  # This spares the last collection at exit.
    _open_closed_streams()
    try:
        with showing_notices():
            _dispatch(name, flags)
        sys.stdout.flush()
    except StyleGANError as error:
        console.print(f"Error: {error}", style="red")
        return error.exit_status
    except RuntimeError as error:
        if not str(error).startswith("Unable to initialize backend"):
            raise
        console.print(f"Error: JAX cannot use the devices that it was set up for. {error}", style="red")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `| head` does. Python would report that again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _use_utf8() -> None:
    """Restart Python in UTF-8 mode if the locale is ASCII, in which it cannot open a path with an accent."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def _open_closed_streams() -> None:
    """Reopen closed standard streams. Otherwise the next file opened would take the descriptor and get the output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115


def _dispatch(name: str, flags: list[str]) -> None:
    if name in ("-h", "--help"):
        listing = "".join(f"  {command:13}{summary}\n" for command, summary in COMMANDS.items())
        print(f"usage: stylegan COMMAND [flags]\n\n{listing}\n`stylegan COMMAND --help` lists a command's flags.")
        return
    if name == "--version":
        from importlib.metadata import version

        print(version("stylegan2-flax"))
        return
    if name not in COMMANDS:
        nearest = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"The commands are {', '.join(COMMANDS)}."
        raise InputError(f"{name} is not a command. {hint}")
    command = getattr(importlib.import_module(f"stylegan.cli.{name}"), name)
    if name == "train":
        command(flags)  # Its flags are the config's keys, so it reads them as a config file is read.
    else:
        import tyro

        tyro.cli(command, args=flags, prog=f"stylegan {name}", config=(tyro.conf.FlagCreatePairsOff,))
