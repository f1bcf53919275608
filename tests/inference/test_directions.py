"""`stylegan directions` shows the principal directions, and finds one from examples or from classes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import stylegan
from stylegan.images import save_png
from tests.inference.pixels import distance, read


def redness(pixels):
    return (pixels[..., 0] - pixels[..., 1:].mean(axis=-1)).mean(axis=(1, 2))


def test_the_sheet_sweeps_each_seed_along_each_principal_direction(network):
    assert network.run("directions", "--count", 2, "--seeds", "4,9", "--trunc", 1, "--amount", 3) == 0
    generator, sheet = network.generator, read("out/directions.png")
    scale = 96 // generator.image_shape[1]
    height = generator.image_shape[0] * scale
    first, second = np.split(sheet, 2)
    assert distance(first[:27], second[:27]) > 0  # Each has a heading of its own.
    for direction, part in enumerate((first, second)):
        swept = generator.synthesise(generator.edit(generator.w([9]), direction, [-3, -1.5, 0, 1.5, 3]))
        assert distance(part[27 : 27 + height : scale, -5 * 96 :: scale], np.hstack(swept)) == 0


def test_a_direction_from_examples_moves_their_attribute_on_other_seeds(trained):
    generator = trained.generator
    pixels = generator.images(range(1000, 1100))
    ranked = pixels[redness(pixels).argsort()]
    for name, examples in (("red", ranked[-10:]), ("not red", ranked[:10])):
        Path(name).mkdir()
        for number, example in enumerate(examples):
            save_png(Path(name, f"{number}.png"), example)
    flags = "--negative", "not red", "--features", "none"
    assert trained.run("directions", "--positive", "red", *flags, "--output", "found/red.npz") == 0
    w = generator.w(range(32))
    moved = [redness(generator.synthesise(generator.edit(w, "found/red.npz", amount))) for amount in (-2, -1, 0, 1, 2)]
    assert (np.diff(moved, axis=0) > 0).mean() > 0.9 and Path("out/red.png").exists()

    saved = np.load("found/red.npz")["direction"]
    for positive in (ranked[-10:], shutil.make_archive("red", "zip", "red")):
        np.testing.assert_allclose(generator.find_direction(positive, "not red", features=None), saved, atol=1e-4)
    assert generator.find_direction("rose", "not red", features=None) @ generator.find_direction("rose", "daisy") > 0


def test_a_direction_between_classes_leads_from_one_mean_to_the_other(trained):
    assert trained.run("directions", "--positive", "rose", "--negative", "daisy") == 0
    generator = trained.generator
    roses, daisies = (generator.w(range(1000), label=name)[:, 0].mean(axis=0) for name in ("rose", "daisy"))
    assert np.load("out/direction.npz")["direction"] @ (roses - daisies) > 0.99 * np.linalg.norm(roses - daisies)


def test_a_folder_with_a_class_s_name_is_never_guessed_at(trained):
    Path("rose").mkdir()
    with pytest.raises(stylegan.InputError, match=r"Write class:rose or \./rose"):
        trained.generator.find_direction("rose", "daisy")
    np.testing.assert_array_equal(*(trained.generator.find_direction(name, 0) for name in ("class:rose", 1)))
