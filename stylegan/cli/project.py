"""`stylegan project`"""

from pathlib import Path
from typing import Literal

from stylegan.cli.sampling import ClassFlag, check_positive, open_generator, writable_folder, writing_in
from stylegan.config.data import DataConfig, Fit
from stylegan.config.keys import from_flags
from stylegan.console import console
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
    """Find the styles with which a generator reproduces an image, or each image in a folder.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        target: The image file, or a folder of them. Each of those gets a folder of its own in --outdir.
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
    source = _checked_target(target, overwritten=[folder / name for name in _FILES])

    import numpy as np

    from stylegan import images
    from stylegan.data.phrases import counted
    from stylegan.inference import projection
    from stylegan.inference.generator import model_of
    from stylegan.inference.projected import encode_projected
    from stylegan.inference.steering import Steering
    from stylegan.inference.targets import photos_in, read_target
    from stylegan.io.atomic import write_atomically

    photos = photos_in(source, folder) if source.is_dir() else {source: folder}
    generator = open_generator(network, "float32", one_device=True)
    model, search = model_of(generator), projection.Search(features, weights, space, num_steps, seed)
    for photo, results in photos.items():  # The last photo's fault must not wait for the work on the others.
        read_target(model, photo, fit, background)
        writable_folder(results, *_FILES)

    found = []
    for photo, results in photos.items():
        pixels = read_target(model, photo, fit, background)
        w = search.run(model, pixels, projection.choose_start(model, pixels, label), f"Projecting {photo.name}")
        (result,) = generator.synthesise(w)
        target_file, result_file, w_file = (results / name for name in _FILES)
        found.append(w)
        with writing_in(results):
            write_atomically(w_file, encode_projected(w))
            images.save_png(result_file, result, Steering().record(generator, network))
            images.save_png(target_file, pixels)
        console.print(f"Wrote {result_file} and {w_file}. The PSNR is {projection.psnr(result, pixels):.1f} dB.")
    if source.is_dir():
        with writing_in(folder):
            write_atomically(folder / _FILES[-1], encode_projected(np.concatenate(found)))
        console.print(f"Wrote the styles of {counted(len(found), 'image')}, in that order, to {folder / _FILES[-1]}.")


def _checked_target(target: str, overwritten: list[Path]) -> Path:
    path = Path(expand_home(target))
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot read the image {target}: {error.strerror}.") from None
    if any(file.exists() and file.samefile(path) for file in overwritten):
        raise InputError(f"The output would replace the target, {target}. Give another --outdir.")
    return path
