"""`stylegan project`"""

from pathlib import Path
from typing import Any, Literal

from stylegan.cli.sampling import ClassFlag, check_positive, open_generator, writable_folder, writing_in
from stylegan.config.data import DataConfig, Fit
from stylegan.config.keys import from_flags
from stylegan.console import console, progress
from stylegan.errors import InputError
from stylegan.locations import expand_home

_FILES = "target.png", "proj.png", "projected_w.npz"


def project(
    network: str,
    target: str,
    outdir: str = "out",
    num_steps: int = 1000,
    space: Literal["w", "w+"] = "w",
    label: ClassFlag = None,
    features: Literal["dinov2-small", "inception", "none"] = "dinov2-small",
    weights: str | None = None,
    fit: Fit | None = None,
    background: str | None = None,
    seed: int = 0,
) -> None:
    """Find the styles with which a generator reproduces an image.

    Args:
        network: A run folder, a checkpoint, an export, an NVIDIA .pkl, a URL, or demo.
        target: The image file.
        outdir: The folder for target.png, the result proj.png, and its styles, projected_w.npz.
        num_steps: Steps of the optimiser.
        space: One w for all layers, or with w+ one for each, which fits closer but edits less well.
        label: The class to start from. By default, the one whose mean image is nearest to the target.
        features: The network of the perceptual loss. With none, only pixels are compared and nothing is downloaded.
        weights: A file of that network's weights, in place of the download.
        fit: How an image of another shape is fitted. By default, as in training.
        background: The colour behind transparent pixels and in padding. By default, as in training.
        seed: For the random steps that the search takes at first.
    """
    check_positive(num_steps=num_steps)
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give a whole number from 0 up.")
    if weights is not None and features == "none":
        raise InputError("--weights is for a feature network, but --features is none. Leave one of them out.")
    from_flags(DataConfig, path=".", background=background)
    folder = writable_folder(outdir, *_FILES)
    target_file, result_file, w_file = (folder / name for name in _FILES)
    _check_target(target, overwritten=[target_file, result_file])

    from stylegan import images
    from stylegan.data import read_image
    from stylegan.features import load_features
    from stylegan.inference import projection
    from stylegan.inference.generator import fitting
    from stylegan.inference.projected import save_projected

    generator = open_generator(network, "float32", one_device=True)
    height, width, channels = generator.image_shape
    given: dict[str, Any] = {key: value for key, value in (("fit", fit), ("background", background)) if value}
    pixels = read_image(target, width=width, height=height, channels=channels, **fitting(generator) | given)
    start = projection.choose_start(generator, pixels, label)
    perception = None if features == "none" else load_features(features, weights)
    with progress("Projecting", num_steps) as advance:
        w = projection.project(
            generator, pixels, start, perception, space=space, steps=num_steps, seed=seed, advance=advance
        )
    (result,) = generator.synthesise(w)
    with writing_in(folder):
        save_projected(w_file, w)
        images.save_png(result_file, result)
        images.save_png(target_file, pixels)
    console.print(f"Wrote {result_file} and {w_file}. The PSNR is {projection.psnr(result, pixels):.1f} dB.")


def _check_target(target: str, overwritten: list[Path]) -> None:
    path = Path(expand_home(target))
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot read the image {target}: {error.strerror}.") from None
    if any(file.exists() and file.samefile(path) for file in overwritten):
        raise InputError(f"The output would replace the target, {target}. Give another --outdir.")
