"""`stylegan generate` needs only a checkpoint, and writes what the Python API returns."""

import shutil
from pathlib import Path

import numpy as np

from stylegan.cli import main
from stylegan.inference.writing import write_each
from tests.inference.pixels import cells, distance, read


def test_a_lone_checkpoint_gives_a_file_a_seed(trained):
    shutil.copy(trained.path / "checkpoints" / "ckpt_7.pickle", "model.pickle")
    assert main(["generate", "--network", "model.pickle", "--seeds", "0-69,85,85,3"]) == 0
    written = [read(path) for path in sorted(Path("out").iterdir())]
    assert distance(written, trained.generator.images([*range(70), 85])) == 0
    assert distance(read("out/seed0085.png"), written[-1]) == 0


def test_a_grid_holds_the_seeds_row_by_row(network):
    assert network.run("generate", "--seeds", "3-7", "--grid", "--trunc", 0.5) == 0
    shape = network.generator.image_shape
    grid = cells(read("out/grid.png"), shape)
    assert grid.shape[:2] == (2, 3) and not grid[1, 2].any()
    assert distance(grid.reshape(6, *shape)[:5], network.generator.images(range(3, 8), trunc=0.5)) == 0


def test_the_flags_mean_what_the_arguments_do(trained):
    flags = "--seeds", 4, "--class", "rose", "--trunc", 0.5, "--class-mean", "--noise-mode", "random"
    assert trained.run("generate", *flags) == 0
    expected = trained.generator.images([4], label=1, trunc=0.5, class_mean=True, noise_mode="random")
    assert distance(read("out/seed0004.png"), expected[0]) == 0


def test_projected_styles_are_drawn(trained):
    w = np.random.RandomState(0).randn(2, 4, 8)
    np.savez("w.npz", w=w)
    assert trained.run("generate", "--projected-w", "w.npz") == 0
    assert distance([read("out/proj00.png"), read("out/proj01.png")], trained.direct_pixels(w)) <= 1


def test_images_are_written_as_they_are_made_however_fast_that_is(tmp_path):
    batch, held = np.random.RandomState(0).randint(0, 256, (2, 64, 64, 3), np.uint8), []

    def batches():
        for made in range(0, 200, 2):
            held.append(made - len(list(tmp_path.glob("*.png"))))
            yield batch

    write_each((tmp_path / f"{number}.png" for number in range(200)), batches(), 200)
    assert len(list(tmp_path.iterdir())) == 200
    assert max(held) <= 8 * len(batch)
