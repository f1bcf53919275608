"""`stylegan generate` needs only a checkpoint, and a seed always means the same image."""

import shutil

import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.cli import main
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.generator import Generator


@pytest.fixture(scope="module")
def generator(finished):
    return stylegan.load(finished.run)


def distance(a, b):
    return np.abs(np.asarray(a).astype(int) - np.asarray(b)).max()


def test_images_are_the_averaged_generator_on_each_seeds_latent(finished, generator):
    saved = read_checkpoint(finished.run)
    network = Generator(Architecture(**saved["architecture"]), Compute(Convolutions()))

    def pixels(params):
        z = np.stack([np.random.RandomState(seed).randn(8) for seed in (85, 4)])
        images = network.apply({"params": params}, z, np.eye(2)[[1, 0]], saved["noise_const"])
        return np.clip(127.5 * np.asarray(images) + 128, 0, 255).astype(np.uint8)

    assert distance(generator.images([85, 4]), pixels(saved["params_ema_G"])) <= 1
    assert distance(generator.images([85, 4]), pixels(saved["state_G"]["params"])) > 1


def test_a_lone_checkpoint_gives_files_or_a_grid(finished, generator, tmp_path):
    network = shutil.copy(finished.checkpoint(20), tmp_path / "model.pickle")
    command = ["generate", "--network", str(network), "--outdir", str(tmp_path / "out")]
    assert main([*command, "--seeds", "0-69,85"]) == 0
    assert len(list((tmp_path / "out").iterdir())) == 71
    assert distance(Image.open(tmp_path / "out" / "seed0085.png"), generator.images([85])[0]) <= 1

    assert main([*command, "--seeds", "3-7", "--grid", "--class", "rose", "--trunc", "0.5"]) == 0
    grid = np.asarray(Image.open(tmp_path / "out" / "grid.png"))
    assert grid.shape == (16, 24, 3)
    assert distance(grid[8:, 8:16], generator.images([7], label=1, trunc=0.5)[0]) <= 1


@pytest.mark.parametrize("noise_mode", ["const", "random", "none"])
def test_a_seed_does_not_depend_on_the_other_seeds(generator, noise_mode):
    among_others = generator.images(range(100), noise_mode=noise_mode)
    assert distance(generator.images([85], noise_mode=noise_mode)[0], among_others[85]) <= 1
    assert distance(among_others[85], among_others[83]) > 1


def test_the_noise_modes_differ(generator):
    const, random, none = (generator.images(range(8), noise_mode=mode) for mode in ("const", "random", "none"))
    assert min(distance(const, random), distance(const, none), distance(random, none)) > 0


def test_a_class_is_a_name_a_number_or_the_seed_modulo_the_classes(generator):
    assert generator.class_names == ("daisy", "rose")
    for label in ("rose", "Rose", 1, "1"):
        assert distance(generator.images([3], label=label), generator.images([3])) == 0
    assert distance(generator.images([3], label="daisy"), generator.images([3])) > 1


def test_full_truncation_gives_every_seed_the_average_image(generator):
    assert distance(*generator.images([1, 2], trunc=0)) <= 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seeds", "5-2"], "runs backward"),
        (["--seeds", "1,,2"], "no seed or range"),
        (["--seeds", "4294967296"], "not a seed"),
        (["--seeds", "0-4000000000"], "fewer at a time"),
        (["--class", "tulip"], "Give a number from 0 to 1, or a name such as daisy, rose."),
        (["--class", "2"], "There is no class 2"),
        (["--trunc", "nan"], "truncation is nan"),
        (["--network", "nowhere"], "nowhere"),
        (["--network", "~no-such-user/run"], "~no-such-user/run"),
        (["--outdir", __file__], "Cannot write to the folder"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_2(finished, tmp_path, capsys, flags, message):
    assert main(["generate", "--network", str(finished.run), "--outdir", str(tmp_path / "out"), *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
