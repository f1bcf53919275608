"""`stylegan interpolate`"""

import re
from pathlib import Path

from stylegan.cli.sampling import ClassFlag, check_positive, open_generator, parse_ranges, writable_folder, writing_in
from stylegan.config.schema import Precision
from stylegan.console import console, progress
from stylegan.errors import InputError


def interpolate(
    network: str,
    seeds: str,
    output: str,
    grid: str = "1x1",
    w_frames: int = 120,
    fps: int | None = None,
    scale: int | None = None,
    trunc: float = 1,
    label: ClassFlag = None,
    class_mean: bool = False,
    precision: Precision = "auto",
) -> None:
    """Make a looping video that moves smoothly from each seed's image to the next.

    Args:
        network: A run folder, a checkpoint, an export, an NVIDIA .pkl, a URL, or demo.
        seeds: The keyframes, as in 0-3,85. In a grid, each cell takes an equal run of them.
        output: The .mp4 or .gif file to write.
        grid: Columns by rows, as in 4x2.
        w_frames: Frames from one keyframe to the next.
        fps: Frames a second. By default 60, and 50 in a GIF.
        scale: Enlarge each pixel this many times. By default, until the shorter side has 128 pixels.
        trunc: Truncation. Below 1, images are more typical and less varied.
        label: A class's name or number, or a vector as in 0.5,0.5. By default, each seed picks one of the data's.
        class_mean: Truncate toward the mean of the keyframe's own class.
        precision: auto is float32 on a CPU and half precision elsewhere.
    """
    numbers, (columns, rows) = parse_ranges("--seeds", seeds), _parse_grid(grid)
    cells = columns * rows
    if len(numbers) % cells or len(numbers) < 2 * cells:
        raise InputError(
            f"--grid {grid} needs two or more seeds for each cell, and as many for each: "
            f"{2 * cells}, {3 * cells}, {4 * cells} and so on, not {len(numbers)}."
        )
    check_positive(w_frames=w_frames, fps=fps, scale=scale)
    name = Path(output).name
    if Path(name).suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"--output is {output}. Give a name that ends in .mp4 or .gif.")
    folder = writable_folder(Path(output).parent, name)

    from stylegan.inference.interpolation import walk
    from stylegan.inference.video import Video

    generator = open_generator(network, precision)
    height, width, _ = generator.image_shape
    video = Video.plan(folder / name, rows * height, columns * width, scale, fps)
    w = generator.w(numbers, trunc=trunc, label=label, class_mean=class_mean)
    keyframes = w.reshape(cells, -1, *w.shape[1:]).swapaxes(0, 1)
    count = len(keyframes) * w_frames
    with writing_in(folder), progress("Rendering", count) as advance:
        video.write(walk(generator, keyframes, w_frames, columns, advance))
    console.print(f"Wrote {count:,} frames, {count / video.fps:.1f} seconds, to {video.path}.")


def _parse_grid(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([1-9][0-9]{0,3})\s*[x×,]\s*([1-9][0-9]{0,3})\s*", text, re.IGNORECASE)
    if not match:
        raise InputError(f"--grid is {text!r}. Give columns by rows, as in 4x2.")
    return int(match[1]), int(match[2])
