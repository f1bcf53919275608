"""What the sampling commands share: parsing flags, checking the output folder, and loading the generator."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from stylegan.config.schema import Precision
from stylegan.errors import InputError
from stylegan.locations import expand_home

if TYPE_CHECKING:
    from stylegan.inference.generator import TrainedGenerator

ClassFlag = Annotated[str | None, tyro.conf.arg(name="class", metavar="CLASS")]
FeaturesFlag = Literal["resnet18", "dinov2-small", "inception", "none"]
_MOST_NUMBERS = 10_000_000
_FIRST_EDIT = re.compile(
    r"\s*(?P<direction>.+?)\s*:\s*(?P<amount>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*(,(?P<rest>.*))?"
)


def parse_ranges(flag: str, text: str, noun: str = "seed") -> list[int]:
    """Expand a flag's value such as `0-63,85` to a list of numbers."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,20})\s*(?:-\s*([0-9]{1,20})\s*)?", part)
        if not match:
            raise InputError(f"{flag} has {part!r}, which is no {noun} or range. Write them as in 0-3,5.")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise InputError(f"{flag} has the range {first}-{last}, which runs backward. Write {last}-{first}.")
        if len(numbers) + last - first >= _MOST_NUMBERS:
            raise InputError(f"{flag} asks for more than {_MOST_NUMBERS:,} {noun}s. Ask for fewer at a time.")
        numbers += range(first, last + 1)
    return numbers


def parse_styles(flag: str, text: str | None) -> list[int] | None:
    return None if text is None else parse_ranges(flag, text, "style")


def parse_edits(flag: str, text: str | None) -> list[tuple[int | str, float]]:
    """The directions and amounts meant by `0:1.5,smile.npz:-2`. A file's name may hold commas and colons."""
    edits: list[tuple[int | str, float]] = []
    while text is not None:
        match = _FIRST_EDIT.fullmatch(text)
        if not match:
            raise InputError(
                f"{flag} has {text!r}. Give each direction, a number or a file, with its amount, "
                "as in 0:1.5,3:-2 or smile.npz:1.5."
            )
        direction, text = match["direction"], match["rest"]
        edits.append(
            (int(direction) if re.fullmatch(r"-?[0-9]{1,9}", direction) else direction, float(match["amount"]))
        )
    return edits


def check_positive(**flags: int | None) -> None:
    for name, value in flags.items():
        if value is not None and value < 1:
            raise InputError(f"--{name.replace('_', '-')} is {value}. Give a whole number from 1 up.")


def writable_folder(name: str | Path, *files: str) -> Path:
    """Check that the folder can be made and `files` written in it, and return its path. Nothing is created yet."""
    folder = Path(expand_home(name))
    with _explaining_write_errors(folder):
        nearest = next(path for path in (folder, *folder.parents) if path.exists() or path.is_symlink())
        tempfile.TemporaryFile(dir=nearest).close()
        for file in files:
            if (folder / file).is_dir():
                raise InputError(f"Cannot write {folder / file}: there is a folder of that name.")
    return folder


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    with _explaining_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        yield


@contextlib.contextmanager
def _explaining_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None


def open_generator(network: str, precision: Precision, *, one_device: bool = False) -> "TrainedGenerator":
    """Set JAX up and load the network. On a CPU, JAX gets a device for each core, or just one with `one_device`."""
    from stylegan import runtime
    from stylegan.inference.generator import load

    runtime.start_sampling(groups=1 if one_device else runtime.cores())
    return load(network, precision=precision)
