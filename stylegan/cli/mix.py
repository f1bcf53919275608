"""`stylegan mix`"""

from typing import Literal

from stylegan.cli.sampling import ClassFlag, open_generator, parse_ranges, writable_folder, writing_in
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
) -> None:
    """Make a table in which each image takes some styles from its column's seed, and the rest from its row's.

    Args:
        network: A run folder, a checkpoint, an export, an NVIDIA .pkl, a URL, or demo.
        rows: The seeds down the left edge, as in 0-3,85.
        cols: The seeds along the top edge.
        styles: The styles to take from the column. 0 is the coarsest. By default the first half, and at most 0-6.
        trunc: Truncation. Below 1, images are more typical and less varied.
        label: A class's name or number, or a vector as in 0.5,0.5. By default, each seed picks one of the data's.
        class_mean: Truncate toward the mean of the image's own class.
        noise_mode: The stored noise, random noise, or none.
        outdir: The folder for the table, grid.png, and for each of its images, ROW-COL.png.
        precision: auto is float32 on a CPU and half precision elsewhere.
    """
    row_seeds, column_seeds = parse_ranges("--rows", rows), parse_ranges("--cols", cols)
    taken = None if styles is None else parse_ranges("--styles", styles, "style")
    folder = writable_folder(outdir, "grid.png")

    from stylegan import images
    from stylegan.inference.mixing import mixing_table
    from stylegan.inference.writing import check_grid_size

    generator = open_generator(network, precision)
    check_grid_size((1 + len(row_seeds)) * (1 + len(column_seeds)), generator.image_shape)
    row_w, column_w = (
        generator.w(seeds, trunc=trunc, label=label, class_mean=class_mean) for seeds in (row_seeds, column_seeds)
    )
    table = mixing_table(generator, row_w, column_w, taken, noise_mode)

    cells = {(row, col): table[i, j] for i, row in enumerate(row_seeds, 1) for j, col in enumerate(column_seeds, 1)}
    cells |= {(row, row): table[i, 0] for i, row in enumerate(row_seeds, 1)}
    cells |= {(col, col): table[0, j] for j, col in enumerate(column_seeds, 1)}
    with writing_in(folder):
        images.save_png(folder / "grid.png", images.grid(table.reshape(-1, *generator.image_shape), table.shape[1]))
        for (row, col), pixels in cells.items():
            images.save_png(folder / f"{row}-{col}.png", pixels)
    console.print(f"Wrote the table to {folder / 'grid.png'}, and its images beside it.")
