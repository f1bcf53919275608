"""`stylegan generate` needs only a checkpoint, and writes what the Python API returns."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stylegan.cli import main
from stylegan.inference.steering import Steering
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


@pytest.mark.parametrize("shape", [(1, 4, 8), (4, 8), (1, 1, 8), (1, 8), (8,)])
def test_styles_may_be_a_bare_npy_file_with_fewer_axes(trained, shape):
    w = np.random.RandomState(0).randn(*shape)
    np.save("w.npy", w)
    assert trained.run("generate", "--projected-w", "w.npy") == 0
    assert distance(read("out/proj00.png"), trained.generator.synthesise(np.broadcast_to(w, (1, 4, 8)))[0]) == 0


def test_truncation_comes_first_then_mixing_then_edits(trained):
    flags = "--trunc 0.5 --trunc-cutoff 2 --mix-seed 9 --mix-styles 1-2 --edit 0:1.5,3:-2 --edit-styles 0,2"
    assert trained.run("generate", "--seeds", 4, *flags.split()) == 0
    generator = trained.generator
    w, other = np.split(generator.w([4, 9], trunc=0.5, trunc_cutoff=2), 2)
    w[:, 1:3] = other[:, 1:3]
    w = generator.edit(generator.edit(w, 0, 1.5, styles=[0, 2]), 3, -2, styles=[0, 2])
    assert distance(read("out/seed0004.png"), generator.synthesise(w)[0]) == 0


def test_a_png_records_its_network_seed_class_and_truncation(trained):
    shutil.copytree(trained.path, "läuft ψ")
    assert main(["generate", "--network", "läuft ψ", "--seeds", "85"]) == 0
    assert main(["generate", "--network", "läuft ψ:7", "--seeds", "0-3,9", "--trunc", "0.7", "--grid"]) == 0
    with Image.open("out/seed0085.png") as image, Image.open("out/grid.png") as grid:
        assert image.text == {"network": "läuft ψ", "step": "7", "seed": "85", "class": "rose", "trunc": "1"}
        assert grid.text == {"network": "läuft ψ:7", "step": "7", "seed": "0-3,9", "trunc": "0.7"}


def test_a_grid_is_enlarged_and_each_caption_is_its_own(network):
    assert network.run("generate", "--seeds", "3,4,3,5", "--grid", "--captions", "--scale", 12) == 0
    height, width, channels = network.generator.image_shape
    grid = cells(read("out/grid.png"), (12 * height + 18, 12 * width, channels))
    pictures, captions = np.split(np.concatenate(grid), [12 * height], axis=1)
    assert distance(pictures, network.generator.images([3, 4, 3, 5]).repeat(12, 1).repeat(12, 2)) == 0
    assert [distance(captions[0], other) > 100 for other in captions] == [False, True, False, True]


def test_a_caption_names_the_class_unless_the_label_is_a_blend(trained, networks):
    assert Steering().caption(trained.generator, 85) == "85 rose"
    assert Steering("0.5,0.5").caption(trained.generator, 85) == "85"
    assert Steering().caption(networks["RGBA rectangle, label vectors"].generator, 5) == "5 class 2"
    assert Steering().caption(networks["grey, no labels"].generator, 5) == "5"


def test_images_are_written_as_they_are_made_however_fast_that_is(tmp_path):
    batch, held = np.random.RandomState(0).randint(0, 256, (2, 64, 64, 3), np.uint8), []

    def batches():
        for made in range(0, 200, 2):
            held.append(made - len(list(tmp_path.glob("*.png"))))
            yield batch

    write_each(((tmp_path / f"{number}.png", {}) for number in range(200)), batches(), 200)
    assert len(list(tmp_path.iterdir())) == 200
    assert max(held) <= 8 * len(batch)
