"""`stylegan interpolate`"""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from stylegan.cli.sampling import (
    ClassFlag,
    check_positive,
    open_generator,
    parse_edits,
    parse_ranges,
    parse_styles,
    writable_folder,
    writing_in,
)
from stylegan.config.schema import Precision
from stylegan.console import console, progress
from stylegan.errors import InputError

T = TypeVar("T")
_MOST_FRAMES = 10_000_000


def interpolate(
    network: str,
    seeds: str | None = None,
    output: str | None = None,
    grid: str = "1x1",
    w_frames: int = 120,
    fps: int | None = None,
    scale: int | None = None,
    trunc: float = 1,
    label: ClassFlag = None,
    class_mean: bool = False,
    precision: Precision = "auto",
    trunc_cutoff: int | None = None,
    classes: str | None = None,
    projected_w: tuple[str, ...] = (),
    frames: str | None = None,
    edit: str | None = None,
    sweep: str | None = None,
    edit_styles: str | None = None,
) -> None:
    """Make a looping video that moves smoothly from each keyframe to the next.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        seeds: The keyframes, as in 0-3,85. In a grid, each cell takes an equal run of them.
        output: The .mp4 or .gif file to write.
        grid: Columns by rows, as in 4x2.
        w_frames: Frames from one keyframe to the next.
        fps: Frames a second. By default 60, and 50 in a GIF.
        scale: Enlarge each pixel this many times. By default, until a video's shorter side has 128 pixels.
        trunc: Truncation. Below 1, images are more typical and less varied.
        label: A class's name or number, or a vector as in 0.5,0.5. By default, each seed picks one of the data's.
        class_mean: Truncate toward the mean of the keyframe's own class.
        precision: auto is that of the network's training, but float32 on a CPU.
        trunc_cutoff: Truncate only so many styles, from the coarsest. By default all.
        classes: A class for each seed, by name or number, as in bag,sneaker,3.
        projected_w: Files of styles, such as `stylegan project` writes. They are keyframes before the seeds'.
        frames: A folder to write each frame to, as frame00000.png and so on, with or without --output.
        edit: Directions to move every keyframe along, each with an amount, as in 0:1.5,smile.npz:-2.
        sweep: Directions with amounts, as for --edit. Each keyframe becomes two: moved backward, then forward.
        edit_styles: The styles that --edit and --sweep move. By default all.
    """
    numbers, (columns, rows) = [] if seeds is None else parse_ranges("--seeds", seeds), _parse_grid(grid)
    if not (numbers or projected_w):
        raise InputError("Give the keyframes as --seeds, --projected-w or both.")
    if not numbers and (label is not None or trunc != 1 or trunc_cutoff is not None or class_mean):
        raise InputError("--projected-w gives the styles. Leave out --class and the flags of truncation.")
    labels = _labels(label, classes, len(numbers))
    if edit_styles is not None and edit is None and sweep is None:
        raise InputError("--edit-styles means nothing without --edit or --sweep. Add one, or leave it out.")
    edits, swept = parse_edits("--edit", edit), parse_edits("--sweep", sweep)
    moved = parse_styles("--edit-styles", edit_styles)
    check_positive(w_frames=w_frames, fps=fps, scale=scale)
    if output is None and frames is None:
        raise InputError("Give a video as --output, a folder as --frames, or both.")
    video_file = None if output is None else _video_file(Path(output))
    frames_folder = None if frames is None else writable_folder(frames)

    import numpy as np

    from stylegan.inference.interpolation import walk
    from stylegan.inference.steering import Steering
    from stylegan.inference.style_files import read_projected
    from stylegan.inference.video import Video
    from stylegan.inference.writing import checked_scale, writing_frames

    generator = open_generator(network, precision)
    height, width, _ = generator.image_shape
    video = video_file and Video.plan(video_file, rows * height, columns * width, scale, fps)
    frame_scale = checked_scale(scale, columns * rows, generator.image_shape)
    w = [read_projected(name, generator.num_styles, generator.w_dim) for name in projected_w]
    _check_keyframes(len(numbers) + sum(map(len, w)), columns * rows, 1 if swept else 2, grid)
    if numbers:
        w.append(generator.w(numbers, trunc=trunc, trunc_cutoff=trunc_cutoff, label=labels, class_mean=class_mean))
    ends = [
        [*edits, *((direction, sign * amount) for direction, amount in swept)] for sign in (-1, 1)[: 1 + bool(swept)]
    ]
    edited = [Steering(edit=end, edit_styles=moved).of_styles(generator, np.concatenate(w)) for end in ends]
    keyframes = (
        np.stack(edited, axis=1).reshape(columns * rows, -1, generator.num_styles, generator.w_dim).swapaxes(0, 1)
    )
    if (count := len(keyframes) * w_frames) > _MOST_FRAMES:
        raise InputError(f"That is {count:,} frames, and the most is {_MOST_FRAMES:,}. Lower --w-frames.")

    with progress("Rendering", count) as advance:
        pictures = walk(generator, keyframes, w_frames, columns, advance)
        if frames_folder:
            steering = Steering(classes or label, trunc, trunc_cutoff, class_mean, edit=edits, edit_styles=moved)
            record = steering.record(generator, network)
            record |= {} if seeds is None else {"keyframes": seeds}
            pictures = _explained(frames_folder, writing_frames(frames_folder, pictures, frame_scale, record))
        if video:
            with writing_in(video.path.parent):
                video.write(pictures)
        else:
            collections.deque(pictures, maxlen=0)
    places = [f"{video.path} ({count / video.fps:.1f} seconds)"] if video else []
    console.print(f"Wrote {count:,} frames to {' and '.join(places + [str(frames_folder)] * bool(frames_folder))}.")


def _explained(folder: Path, writing: Iterator[T]) -> Iterator[T]:
    with writing_in(folder):
        yield from writing


def _labels(label: str | None, classes: str | None, count: int) -> str | list[str] | None:
    if classes is None:
        return label
    if label is not None:
        raise InputError("Give --class for all the seeds or --classes for each, and not both.")
    each = [name.strip() for name in classes.split(",")]
    if len(each) != count:
        raise InputError(f"--classes needs one class for each seed: {count}, not {len(each)}.")
    return each


def _video_file(output: Path) -> Path:
    if output.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"--output is {output}. Give a name that ends in .mp4 or .gif.")
    return writable_folder(output.parent, output.name) / output.name


def _check_keyframes(count: int, cells: int, fewest: int, grid: str) -> None:
    if count % cells or count < fewest * cells:
        counts = ", ".join(str((fewest + more) * cells) for more in range(3))
        raise InputError(
            f"--grid {grid} needs {'one' if fewest == 1 else 'two'} or more seeds or projected styles for each cell, "
            f"and as many for each: {counts} and so on, not {count}."
            + (" To move one image along a direction, give --sweep." if count == cells else "")
        )


def _parse_grid(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([1-9][0-9]{0,3})\s*[x×,]\s*([1-9][0-9]{0,3})\s*", text, re.IGNORECASE)
    if not match:
        raise InputError(f"--grid is {text!r}. Give columns by rows, as in 4x2.")
    return int(match[1]), int(match[2])
