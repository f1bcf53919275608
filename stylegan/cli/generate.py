"""`stylegan generate`"""

import re
from pathlib import Path
from typing import Annotated, Literal

import tyro

from stylegan.config.schema import Precision
from stylegan.console import console
from stylegan.errors import InputError
from stylegan.locations import expand_home

_MOST_SEEDS = 10_000_000


def generate(
    network: str,
    seeds: str = "0-63",
    trunc: float = 1,
    label: Annotated[str | None, tyro.conf.arg(name="class", metavar="CLASS")] = None,
    noise_mode: Literal["const", "random", "none"] = "const",
    grid: bool = False,
    outdir: str = "out",
    precision: Precision = "auto",
) -> None:
    """Make images with the moving average of a trained generator.

    Args:
        network: A run folder, a checkpoint, or the URL of one.
        seeds: Numbers and ranges, as in 0-63,85. Each gives one image.
        trunc: Truncation. Below 1, images are more typical and less varied.
        label: A class's name or number. By default, the seed modulo the number of classes.
        noise_mode: The stored noise, noise drawn from each seed, or none.
        grid: Write one picture, grid.png, in place of a file a seed.
        outdir: The folder to write to.
        precision: auto is float32 on a CPU and half precision elsewhere.
    """
    numbers = parse_seeds(seeds)

    from stylegan import runtime
    from stylegan.inference.generator import load
    from stylegan.inference.writing import write_each, write_grid

    runtime.reuse_freed_memory()
    runtime.start(groups=runtime.cores())
    runtime.cache_compilations()
    batches = load(network, precision=precision).batches(numbers, trunc=trunc, label=label, noise_mode=noise_mode)
    folder = Path(expand_home(outdir))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        written = (write_grid if grid else write_each)(folder, numbers, batches)
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
    console.print(f"Wrote {len(numbers):,} image(s) to {written}.")


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,20})\s*(?:-\s*([0-9]{1,20})\s*)?", part)
        if not match:
            raise InputError(f"--seeds has {part!r}, which is no seed or range. Write them as in 0-63,85.")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise InputError(f"--seeds has the range {first}-{last}, which runs backward. Write {last}-{first}.")
        if len(seeds) + last - first >= _MOST_SEEDS:
            raise InputError(f"--seeds asks for more than {_MOST_SEEDS:,} images. Ask for fewer at a time.")
        seeds += range(first, last + 1)
    return seeds
