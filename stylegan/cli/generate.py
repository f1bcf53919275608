"""`stylegan generate`"""

from pathlib import Path
from typing import Literal

from stylegan.cli.sampling import ClassFlag, open_generator, parse_ranges, writable_folder, writing_in
from stylegan.config.schema import Precision
from stylegan.console import console
from stylegan.errors import InputError
from stylegan.locations import expand_home


def generate(
    network: str,
    seeds: str | None = None,
    trunc: float = 1,
    label: ClassFlag = None,
    class_mean: bool = False,
    noise_mode: Literal["const", "random", "none"] = "const",
    projected_w: str | None = None,
    grid: bool = False,
    outdir: str = "out",
    precision: Precision = "auto",
) -> None:
    """Make images with the moving average of a trained generator.

    Args:
        network: A run folder, a checkpoint, an export, an NVIDIA .pkl, a URL, or demo.
        seeds: Numbers and ranges, as in 0-63,85. Each gives one image. By default 0-63.
        trunc: Truncation. Below 1, images are more typical and less varied.
        label: A class's name or number, or a vector as in 0.5,0.5. By default, each seed picks one of the data's.
        class_mean: Truncate toward the mean of the image's own class.
        noise_mode: The stored noise, noise drawn from each seed, or none.
        projected_w: Draw the styles in this .npz file, which `stylegan project` writes, in place of seeds.
        grid: Write one picture, grid.png, in place of a file an image.
        outdir: The folder to write to.
        precision: auto is float32 on a CPU and half precision elsewhere.
    """
    if projected_w is not None and (seeds is not None or label is not None or trunc != 1 or class_mean):
        raise InputError("--projected-w gives the styles. Leave out --seeds, --trunc, --class and --class-mean.")
    numbers = parse_ranges("--seeds", "0-63" if seeds is None else seeds)
    folder = writable_folder(outdir, *["grid.png"] * grid)

    from stylegan import images
    from stylegan.data.phrases import counted
    from stylegan.inference.generator import synthesise_batches
    from stylegan.inference.projected import read_projected
    from stylegan.inference.writing import check_grid_size, collect, write_each

    w = None if projected_w is None else read_projected(Path(expand_home(projected_w)))
    generator = open_generator(network, precision)
    if w is None:
        numbers = numbers if grid else list(dict.fromkeys(numbers))  # Two threads must not write one file.
        batches = generator.batches(numbers, trunc=trunc, label=label, class_mean=class_mean, noise_mode=noise_mode)
        count, names = len(numbers), (f"seed{seed:04d}.png" for seed in numbers)
    else:
        batches = synthesise_batches(generator, w, noise_mode)
        count, names = len(w), (f"proj{row:02d}.png" for row in range(len(w)))
    if grid:
        check_grid_size(count, generator.image_shape)

    with writing_in(folder):
        if grid:
            images.save_png(folder / "grid.png", images.grid(collect(batches, count)))
        else:
            write_each((folder / name for name in names), batches, count)
    console.print(f"Wrote {counted(count, 'image')} to {folder / 'grid.png' if grid else folder}.")
