"""`stylegan project`"""

from pathlib import Path
from typing import Any, Literal

from stylegan.cli.sampling import ClassFlag, FeaturesFlag, check_positive, open_generator, writable_folder, writing_in
from stylegan.config.data import DataConfig, Fit
from stylegan.config.keys import from_flags
from stylegan.console import console
from stylegan.errors import InputError
from stylegan.locations import expand_home

_FILES = "target.png", "proj.png", "projected_w.npz"
_TUNED = "generator.safetensors"
_PHOTOS_A_GROUP = 32


def project(
    network: str,
    target: str,
    outdir: str = "out",
    num_steps: int = 300,
    space: Literal["w", "w+"] = "w+",
    label: ClassFlag = None,
    features: FeaturesFlag = "resnet18",
    weights: str | None = None,
    fit: Fit | None = None,
    background: str | None = None,
    seed: int = 0,
    tune: bool = False,
    tune_steps: int | None = None,
) -> None:
    """Find the styles with which a generator reproduces an image, or each image in a folder.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        target: The image file, or a folder of them. Each of those gets a folder of its own in --outdir.
        outdir: The folder for target.png, the result proj.png, and its styles, projected_w.npz.
        num_steps: Steps of the optimiser.
        space: With w+ each layer has its own style, held near the others. With w they share one, which fits less well.
        label: The class to start from. By default, that of the sample which is nearest to the target.
        features: The network of the perceptual loss. With none, only pixels are compared and nothing is downloaded.
        weights: A file of that network's weights, in place of the download.
        fit: How an image of another shape is fitted. By default, as in training.
        background: The colour behind transparent pixels and in padding. By default, as in training.
        seed: For the samples among which the search chooses its start, and for tuning.
        tune: Then fit the generator itself to the image, or to all of them, and write it as generator.safetensors.
        tune_steps: Steps of tuning for each image. By default 600.
    """
    check_positive(num_steps=num_steps, tune_steps=tune_steps)
    if tune_steps is not None and not tune:
        raise InputError("--tune-steps means nothing without --tune. Add that, or leave it out.")
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give a whole number from 0 up.")
    if weights is not None and features == "none":
        raise InputError("--weights is for a feature network, but --features is none. Leave one of them out.")
    from_flags(DataConfig, path=".", background=background)
    folder = writable_folder(outdir, *_FILES, _TUNED)
    source = _checked_target(target, overwritten=[folder / name for name in _FILES])

    import numpy as np

    from stylegan import images
    from stylegan.data.phrases import counted
    from stylegan.inference import projection, tuning
    from stylegan.inference.arguments import checked_whole
    from stylegan.inference.device_weights import slices
    from stylegan.inference.generator import model_of
    from stylegan.inference.steering import Steering
    from stylegan.inference.style_files import encode_projected
    from stylegan.inference.targets import photos_in, read_targets
    from stylegan.io.atomic import write_atomically

    tune_steps = checked_whole("--tune-steps", tune_steps or tuning.DEFAULT_STEPS, 1, projection.MOST_STEPS)
    photos = photos_in(source, folder) if source.is_dir() else {source: folder}
    for results in photos.values():
        writable_folder(results, *_FILES)
    if tune:
        _check_replaceable(network, folder / _TUNED)
    generator = open_generator(network, "float32", one_device=True)
    model, files = model_of(generator), list(photos)
    for file in files:  # Find an unreadable photo before any time is spent on the others.
        read_targets(model, file, fit, background)

    shared: dict[str, Any] = {"features": features, "weights": weights, "seed": seed}
    found, fits = [], []
    # Results are written a group at a time, so that an interruption loses little. Tuning needs all the photos at once.
    for rows in slices(len(files), len(files) if tune else _PHOTOS_A_GROUP):
        targets = read_targets(model, files[rows], fit, background)
        w = generator.project(targets, num_steps=num_steps, space=space, label=label, **shared)
        if tune:
            generator = generator.tune(targets, w, num_steps=tune_steps, **shared)
            generator.save(folder / _TUNED)
        record = Steering().record(generator, _TUNED if tune else network)
        for file, styles, drawn, pixels in zip(files[rows], w, generator.synthesise(w), targets, strict=True):
            target_file, result_file, w_file = (photos[file] / name for name in _FILES)
            with writing_in(photos[file]):
                write_atomically(w_file, encode_projected(styles[None]))
                images.save_png(result_file, drawn, record)
                images.save_png(target_file, pixels)
            found.append(styles)
            fits.append(projection.psnr(drawn, pixels))
            console.print(f"Wrote {result_file} and {w_file}. The PSNR is {fits[-1]:.1f} dB.")
    if source.is_dir():
        with writing_in(folder):
            write_atomically(folder / _FILES[-1], encode_projected(np.stack(found)))
        console.print(f"Wrote the styles of {counted(len(found), 'image')}, in that order, to {folder / _FILES[-1]}.")
    if tune:
        console.print(f"Wrote the tuned generator to {folder / _TUNED}. Give that as --network to draw these styles.")
    if poor := sum(each < projection.POOR_PSNR for each in fits):
        which = f" for {poor} of the {len(fits)} images" if len(fits) > 1 else ""
        remedy = "Raise --tune-steps" if tune else "Add --tune, which fits the generator itself"
        console.print(
            f"The fit is poor{which} (below {projection.POOR_PSNR} dB). {remedy}. "
            "It also helps to crop a photo as the training images were cropped.",
            style="yellow",
        )


def _check_replaceable(network: str, output: Path) -> None:
    """Raise InputError if writing `output` would overwrite the input network, or a file that is not a network.

    This is checked before tuning starts.
    """
    from stylegan.interop import read_network

    if not output.exists():
        return
    if (source := Path(expand_home(network))).exists() and output.samefile(source):
        raise InputError(f"The tuned generator would replace the network, {network}. Give another --outdir.")
    try:
        read_network(output, only=["step"])
    except InputError:
        raise InputError(f"{output} exists, and is not an earlier result. Give another --outdir.") from None


def _checked_target(target: str, overwritten: list[Path]) -> Path:
    path = Path(expand_home(target))
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot read the image {target}: {error.strerror}.") from None
    if any(file.exists() and file.samefile(path) for file in overwritten):
        raise InputError(f"The output would replace the target, {target}. Give another --outdir.")
    return path
