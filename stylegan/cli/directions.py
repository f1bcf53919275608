"""`stylegan directions`"""

import math
import os
from pathlib import Path

from stylegan.cli.sampling import (
    ClassFlag,
    FeaturesFlag,
    check_positive,
    open_generator,
    parse_ranges,
    parse_styles,
    writable_folder,
    writing_in,
)
from stylegan.console import console
from stylegan.errors import InputError


def directions(
    network: str,
    positive: str | None = None,
    negative: str | None = None,
    output: str | None = None,
    outdir: str = "out",
    count: int = 8,
    seeds: str | None = None,
    amount: float = 2,
    trunc: float = 0.7,
    label: ClassFlag = None,
    edit_styles: str | None = None,
    features: FeaturesFlag = "resnet18",
    weights: str | None = None,
) -> None:
    """Draw what the principal directions do, or find and save the direction from one kind of image to another.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        positive: What the direction leads to: a folder or zip of example images, one image, or a class.
        negative: What it leads away from, in the same forms. Write class:NAME if a file has the class's name.
        output: The .npz file for the direction that is found. By default, direction.npz in --outdir.
        outdir: The folder for the sheet: directions.png, or for a found direction a PNG named as its file.
        count: How many principal directions to draw.
        seeds: The images on the sheet. By default 0-2, and 0-11 for a found direction.
        amount: How far the sheet moves each image to either side, in standard deviations.
        trunc: The truncation of those images.
        label: Their class. By default, each seed picks one of the data's.
        edit_styles: The styles that the sheet moves, as in 0-3. By default all.
        features: The network that compares images with the examples. With none, only colours are compared.
        weights: A file of that network's weights, in place of the download.
    """
    if (positive is None) != (negative is None) or (output is not None and positive is None):
        raise InputError("To find a direction, give both --positive and --negative.")
    if not 0 < amount < math.inf:
        raise InputError(f"--amount is {amount}. Give a number above 0.")
    check_positive(count=count)
    numbers = parse_ranges("--seeds", seeds or ("0-2" if positive is None else "0-11"))
    styles = parse_styles("--edit-styles", edit_styles)
    file = _direction_file(Path(outdir) / "direction.npz" if output is None else Path(output))
    sheet_name = "directions.png" if positive is None else f"{file.stem}.png"
    sheet_file = writable_folder(outdir, sheet_name) / sheet_name

    import shlex

    from stylegan import images
    from stylegan.inference.generator import Direction, model_of
    from stylegan.inference.sheets import direction_sheet
    from stylegan.inference.steering import Steering
    from stylegan.inference.style_files import encode_direction
    from stylegan.io.atomic import write_atomically

    generator, steering = open_generator(network, "auto", one_device=True), Steering(label, trunc)
    w = steering.of_seeds(generator, numbers)
    generator.edit(w, 0, 0, styles=styles)  # A wrong style is refused before the slow work.
    drawn: dict[str, Direction]
    if positive is None or negative is None:
        shares = enumerate(model_of(generator).variance_shares[:count])
        drawn = {f"Direction {number}: {share:.1%} of the variance of w": number for number, share in shares}
        example = "0"
    else:
        found = generator.find_direction(positive, negative, features=features, weights=weights)
        with writing_in(file.parent):
            write_atomically(file, encode_direction(found))
        console.print(f"Wrote the direction to {file}.")
        drawn, example = {file.name: found}, os.fspath(file)
    sheet = direction_sheet(generator, w, drawn, amount, styles)
    with writing_in(sheet_file.parent):
        images.save_png(sheet_file, sheet, steering.record(generator, network, numbers))
    console.print(f"Wrote {sheet_file}. To edit, give `stylegan generate` --edit {shlex.quote(f'{example}:1.5')}")


def _direction_file(path: Path) -> Path:
    if path.suffix.lower() != ".npz":
        raise InputError(f"--output is {path}. Give a name that ends in .npz.")
    return writable_folder(path.parent, path.name) / path.name
