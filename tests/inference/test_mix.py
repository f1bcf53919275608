"""Each cell of `stylegan mix` is what the network makes of its row's and its column's styles."""

import numpy as np
import pytest
from PIL import Image

from tests.inference.pixels import cells, distance, read


@pytest.mark.parametrize(
    ("kind", "flags", "from_column"),
    [
        ("RGB, classes", [], [0, 1]),
        ("grey, no labels", ["--styles", "0,2-3"], [0, 2, 3]),
        ("RGBA rectangle, label vectors", ["--styles", "2"], [2]),
    ],
)
def test_the_table_is_direct_synthesis(networks, kind, flags, from_column):
    network = networks[kind]
    assert network.run("mix", "--rows", "1,2", "--cols", "3-5", *flags) == 0
    table = cells(read("out/grid.png"), network.generator.image_shape)
    rows, columns = np.split(network.direct_w([1, 2, 3, 4, 5]), [2])
    assert table.shape[:2] == (3, 4) and not table[0, 0].any()
    assert distance(table[1:, 0], network.direct_pixels(rows)) <= 1
    assert distance(table[0, 1:], network.direct_pixels(columns)) <= 1
    for row, column in np.ndindex(2, 3):
        w = rows[row].copy()
        w[from_column] = columns[column, from_column]
        cell = table[1 + row, 1 + column]
        assert distance(cell, network.direct_pixels([w])[0]) <= 1
        assert min(distance(cell, table[1 + row, 0]), distance(cell, table[0, 1 + column])) > 1
        assert distance(read(f"out/{1 + row}-{3 + column}.png"), cell) == 0


def test_the_sources_take_the_class_and_the_truncation(trained):
    assert trained.run("mix", "--rows", 2, "--cols", 4, "--class", "rose", "--trunc", 0.5, "--class-mean") == 0
    expected = trained.generator.images([2, 4], label="rose", trunc=0.5, class_mean=True)
    assert distance([read("out/2-2.png"), read("out/4-4.png")], expected) == 0


def test_only_the_edges_have_captions_and_each_image_records_its_seeds(trained):
    assert trained.run("mix", "--rows", 2, "--cols", "4,5", "--styles", 0, "--captions") == 0
    captions = cells(read("out/grid.png"), (96 + 18, 96, 3))[:, :, 96:]
    assert captions.any(axis=(2, 3, 4)).tolist() == [[False, True, True], [True, False, False]]
    with Image.open("out/2-5.png") as image:
        assert {"seed": "2", "mix-seed": "5", "mix-styles": "0", "class": "daisy"}.items() <= image.text.items()
