"""How well and how fast photos are projected, and how well the generator is then tuned to them.

    python -m benchmarks.projection --photos FOLDER [--tune] [--baseline OUTDIR] [--sheet FILE.png]

The judge is DINOv2-small, which the default projection does not use. `--baseline` is the output folder of any other
`stylegan project` on the same photos. Times leave out compiling. The sheet has a row for each photo: the photo, its
projection, the tuned result, and edits of ±1.5 along the first principal directions.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from stylegan import images
from stylegan.cli.sampling import open_generator
from stylegan.inference.generator import TrainedGenerator, model_of
from stylegan.inference.perceptual import Perception, load_perception
from stylegan.inference.pictures import captioned, enlarged
from stylegan.inference.projection import psnr
from stylegan.inference.targets import photos_in, read_targets

EDITS = [(direction, amount) for direction in range(4) for amount in (-1.5, 1.5)]


def timed(name: str, work: Callable[..., Any], count: int) -> Any:
    work(num_steps=1)
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = (time.perf_counter() - wall) / count, (time.process_time() - cpu) / count
    print(f"{name}: {wall:.1f} s a photo, and {cpu:.1f} CPU seconds", flush=True)
    return result


@jax.jit
def judged(judge: Perception, drawn: np.ndarray, photo: np.ndarray) -> jax.Array:
    return judge.distance(images.from_pixels(drawn[None]), judge.target(photo[None]), pixel_weight=0)[0]


def report(name: str, drawn: np.ndarray, photos: np.ndarray) -> None:
    pairs = list(zip(drawn, photos, strict=True))
    fits = [psnr(*pair) for pair in pairs]
    distance = np.mean([judged(load_perception("dinov2-small"), *pair) for pair in pairs])
    print(f"{name}: PSNR {np.mean(fits):.1f} dB (least {min(fits):.1f}), DINOv2 distance {distance:.3f}", flush=True)


def with_edits(generator: TrainedGenerator, w: np.ndarray) -> np.ndarray:
    """[N, 1 + edits, H, W, C]"""
    return np.stack([generator.synthesise(each) for each in (w, *(generator.edit(w, *edit) for edit in EDITS))], axis=1)


def edit_cosine(before: np.ndarray, after: np.ndarray) -> float:
    """How alike the pixel changes of the same edits are in two generators."""
    a, b = ((each[:, 1:] - each[:, :1].astype(float)).reshape(len(each) * len(EDITS), -1) for each in (before, after))
    return np.mean((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", default="demo-flowers")
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--tune", action="store_true", help="also tune one generator to all the photos")
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--sheet", type=Path)
    arguments = parser.parse_args()
    generator = open_generator(arguments.network, "float32", one_device=True)
    photos = read_targets(model_of(generator), arguments.photos)

    w = timed("Projecting", functools.partial(generator.project, photos), len(photos))
    drawn = projected = with_edits(generator, w)
    if arguments.tune:
        tuned = timed("Tuning", functools.partial(generator.tune, photos, w), len(photos))
        drawn = with_edits(tuned, w)
    report("Projected", projected[:, 0], photos)
    if arguments.tune:
        report("Tuned", drawn[:, 0], photos)
        print(f"Cosine between an edit's change before and after tuning: {edit_cosine(projected, drawn):.2f}")
        print(f"Seeds 0-99 before and after: PSNR {psnr(*(g.images(range(100)) for g in (generator, tuned))):.1f} dB")
    if arguments.baseline:
        files = [folder / "proj.png" for folder in photos_in(arguments.photos, arguments.baseline).values()]
        report("Baseline", read_targets(model_of(generator), files), photos)
    if arguments.sheet:
        names = ["photo", "projected", "tuned" if arguments.tune else "0", *(f"{d}:{amount:+}" for d, amount in EDITS)]
        rows = enlarged(np.concatenate([photos[:, None], projected[:, :1], drawn], axis=1), 2)
        sheet = [images.grid(row, len(names)) for row in (*rows[:-1], captioned(rows[-1], names))]
        images.save_png(arguments.sheet, np.concatenate(sheet))


if __name__ == "__main__":
    main()
