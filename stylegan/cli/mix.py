"""`stylegan mix`"""

import dataclasses
from typing import Literal

from stylegan.cli.sampling import (
    ClassFlag,
    check_positive,
    open_generator,
    parse_ranges,
    parse_styles,
    writable_folder,
    writing_in,
)
from stylegan.config.schema import Precision
from stylegan.console import console


def mix(
    network: str,
    rows: str,
    cols: str,
    styles: str | None = None,
    trunc: float = 1,
    label: ClassFlag = None,
    class_mean: bool = False,
    noise_mode: Literal["const", "random", "none"] = "const",
    outdir: str = "out",
    precision: Precision = "auto",
    trunc_cutoff: int | None = None,
    captions: bool = False,
    scale: int | None = None,
) -> None:
    """Make a table in which each image takes some styles from its column's seed, and the rest from its row's.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        rows: The seeds down the left edge, as in 0-3,85.
        cols: The seeds along the top edge.
        styles: The styles to take from the column. 0 is the coarsest. By default the first half, and at most 0-6.
        trunc: Truncation. Below 1, images are more typical and less varied.
        label: A class's name or number, or a vector as in 0.5,0.5. By default, each seed picks one of the data's.
        class_mean: Truncate toward the mean of the image's own class.
        noise_mode: The stored noise, random noise, or none.
        outdir: The folder for the table, grid.png, and for each of its images, ROW-COL.png.
        precision: auto is that of the network's training, but float32 on a CPU.
        trunc_cutoff: Truncate only so many styles, from the coarsest. By default all.
        captions: Write the seed and the class below the images along the edges.
        scale: Enlarge each pixel this many times. By default 1, or enough for the captions.
    """
    row_seeds, column_seeds = parse_ranges("--rows", rows), parse_ranges("--cols", cols)
    taken = parse_styles("--styles", styles)
    check_positive(scale=scale)
    folder = writable_folder(outdir, "grid.png")

    from stylegan.inference.mixing import mixing_table
    from stylegan.inference.steering import Steering, format_ranges
    from stylegan.inference.writing import checked_scale, write_each, write_grid

    generator, steering = open_generator(network, precision), Steering(label, trunc, trunc_cutoff, class_mean)
    table_scale = checked_scale(scale, (1 + len(row_seeds)) * (1 + len(column_seeds)), generator.image_shape, captions)
    row_w, column_w = (steering.of_seeds(generator, seeds) for seeds in (row_seeds, column_seeds))
    table = mixing_table(generator, row_w, column_w, taken, noise_mode)

    def record(row: int, col: int) -> dict[str, str]:
        mixing = dataclasses.replace(steering, mix_seed=None if col == row else col, mix_styles=taken)
        return mixing.record(generator, network, [row], noise_mode)

    def caption(seed: int) -> str:
        return steering.caption(generator, seed, only_ascii=True)

    lines = ["", *map(caption, column_seeds)]
    lines += [line for row in row_seeds for line in (caption(row), *[""] * len(column_seeds))]
    of_table = steering.record(generator, network, row_seeds, noise_mode) | {"mix-seed": format_ranges(column_seeds)}
    cells = {(row, col): table[i, j] for i, row in enumerate(row_seeds, 1) for j, col in enumerate(column_seeds, 1)}
    cells |= {(row, row): table[i, 0] for i, row in enumerate(row_seeds, 1)}
    cells |= {(col, col): table[0, j] for j, col in enumerate(column_seeds, 1)}
    with writing_in(folder):
        pixels = table.reshape(-1, *generator.image_shape)
        write_grid((folder / "grid.png", of_table), pixels, table_scale, lines if captions else None, table.shape[1])
        files = ((folder / f"{row}-{col}.png", record(row, col)) for row, col in cells)
        write_each(files, (cell[None] for cell in cells.values()), len(cells), scale or 1)
    console.print(f"Wrote the table to {folder / 'grid.png'}, and its images beside it.")
