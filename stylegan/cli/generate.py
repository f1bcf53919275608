"""`stylegan generate`: make images, as PNG files, as one grid or as a labelled data set."""

from pathlib import Path
from typing import Literal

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
    trunc_cutoff: int | None = None,
    mix_seed: int | None = None,
    mix_styles: str | None = None,
    edit: str | None = None,
    edit_styles: str | None = None,
    captions: bool = False,
    scale: int | None = None,
    dataset: str | None = None,
) -> None:
    """Make images with the moving average of a trained generator.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        seeds: Numbers and ranges, as in 0-63,85. Each gives one image. By default 0-63.
        trunc: Truncation. Below 1, images are more typical and less varied.
        label: A class's name or number, or a vector as in 0.5,0.5. By default, each seed picks one of the data's.
        class_mean: Truncate toward the mean of the image's own class.
        noise_mode: The stored noise, noise drawn from each seed, or none.
        projected_w: Draw the styles in this .npz, .npy or .pt file, as from `stylegan project`, in place of seeds.
        grid: Write one picture, grid.png, in place of a file an image.
        outdir: The folder to write to.
        precision: auto is that of the network's training, but float32 on a CPU.
        trunc_cutoff: Truncate only so many styles, from the coarsest. By default all.
        mix_seed: Take some styles of every image from this seed.
        mix_styles: Those styles, as in 0-3. By default the first half, and at most 0-6.
        edit: Directions to move along, each a number or a file, with an amount in standard deviations, as in
            0:1.5,smile.npz:-2.
        edit_styles: The styles to move. By default all.
        captions: Write the seed and the class below each image of the grid.
        scale: Enlarge each pixel this many times. By default 1, or enough for the captions.
        dataset: Write the images with their labels to this .zip or .npz, which training reads, in place of PNG files.
    """
    is_for_seeds = label is not None or trunc != 1 or trunc_cutoff is not None or class_mean
    if projected_w is not None and (seeds is not None or (is_for_seeds and mix_seed is None)):
        raise InputError("--projected-w gives the styles. Leave out --seeds, --class and the flags of truncation.")
    _check_needed("--mix-styles", mix_styles is not None, "--mix-seed", mix_seed is not None)
    _check_needed("--edit-styles", edit_styles is not None, "--edit", edit is not None)
    _check_needed("--captions", captions, "--grid", grid)
    if dataset is not None and (grid or scale is not None or projected_w is not None):
        raise InputError("--dataset holds the seeds' images as they are. Leave out --grid, --scale and --projected-w.")
    check_positive(scale=scale)
    numbers = parse_ranges("--seeds", "0-63" if seeds is None else seeds)
    mixing = mix_seed, parse_styles("--mix-styles", mix_styles)
    editing = parse_edits("--edit", edit), parse_styles("--edit-styles", edit_styles)
    file = None if dataset is None else Path(expand_home(dataset))
    folder = writable_folder(file.parent, file.name) if file else writable_folder(outdir, *["grid.png"] * grid)

    from stylegan.data.phrases import counted
    from stylegan.inference.generator import model_of
    from stylegan.inference.sample_sets import check_destination, samples_of, write_samples
    from stylegan.inference.steering import Steering
    from stylegan.inference.style_files import read_projected
    from stylegan.inference.writing import checked_scale, collect, write_each, write_grid

    steering = Steering(label, trunc, trunc_cutoff, class_mean, *mixing, *editing)
    if file:
        check_destination(file)
    generator = open_generator(network, precision)
    if file:
        samples = samples_of(generator, steering, numbers, noise_mode)
        with writing_in(folder):
            write_samples(file, samples)
        console.print(f"Wrote {counted(len(numbers), 'image')} to {file}.")
        return

    def record(seeds: list[int]) -> dict[str, str]:
        return steering.record(generator, network, seeds, noise_mode)

    if projected_w is None:
        numbers = numbers if grid else list(dict.fromkeys(numbers))  # Two threads must not write one file.
        count, batches = len(numbers), steering.batches(generator, numbers, noise_mode)
        files = ((folder / f"seed{seed:04d}.png", record([seed])) for seed in numbers)
        lines = (steering.caption(generator, seed, only_ascii=True) for seed in numbers)
    else:
        w = steering.of_styles(generator, read_projected(projected_w, generator.num_styles, generator.w_dim))
        count, batches, numbers = len(w), model_of(generator).synthesise(w, noise_mode), []
        files = ((folder / f"proj{row:02d}.png", record([])) for row in range(count))
        lines = (f"proj{row:02d}" for row in range(count))
    scale = checked_scale(scale, count if grid else 1, generator.image_shape, captions)

    with writing_in(folder):
        if grid:
            picture = folder / "grid.png", record(numbers)
            write_grid(picture, collect(batches, count), scale, list(lines) if captions else None)
        else:
            write_each(files, batches, count, scale)
    console.print(f"Wrote {counted(count, 'image')} to {folder / 'grid.png' if grid else folder}.")


def _check_needed(flag: str, is_given: bool, other: str, has_other: bool) -> None:
    if is_given and not has_other:
        raise InputError(f"{flag} means nothing without {other}. Add that, or leave it out.")
