"""Directions, changed weights, and the generator and its pictures as Python objects."""

import copy
import io
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan.interop import read_network
from tests.inference.pixels import distance, read


@pytest.fixture
def generator(trained):
    """One of its own, to edit."""
    return stylegan.load(trained.path)


def brighter(params):
    params["params_ema_G"]["synthesis"]["b8"]["torgb"]["bias"] += 0.25
    return params


def test_directions_are_the_principal_components_of_w(generator):
    directions, w = generator.directions(8), generator.w(range(3000))[:, 0]
    np.testing.assert_allclose(directions @ directions.T, np.eye(8), atol=1e-5)
    _, spreads, components = np.linalg.svd(w - w.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose((w @ directions.T).std(axis=0), spreads / np.sqrt(len(w)), rtol=0.05)
    assert abs(directions[0] @ components[0]) > 0.99
    assert (directions.max(axis=1) > -directions.min(axis=1)).all()
    np.testing.assert_array_equal(generator.directions(3), directions[:3])


def test_an_edit_moves_the_chosen_styles_by_standard_deviations(generator):
    w, direction = generator.w([85]), generator.directions(2)[1]
    deviation = (generator.w(range(3000))[:, 0] @ direction).std()
    moves = generator.edit(w, 1, [-2, 0, 1], styles=[0, 3]) - w
    expected = np.multiply.outer(np.outer([-2, 0, 1], [1, 0, 0, 1]), deviation * direction)
    np.testing.assert_allclose(moves, expected, rtol=0.05, atol=1e-6)
    np.testing.assert_allclose(generator.edit(w, 7 * direction, 2), generator.edit(w, 1, 2), atol=1e-5)


def test_with_params_gives_another_generator_and_save_keeps_it(trained, generator):
    before = generator.images(range(4))
    other = generator.with_params(brighter(copy.deepcopy(generator.params)))
    assert 31 <= distance(other.images(range(4)), before) <= 32
    assert distance(generator.images(range(4)), before) == 0
    again = stylegan.load(other.save("new/bright.safetensors"))
    assert distance(again.images(range(4)), other.images(range(4))) == 0 and again.class_names == ("daisy", "rose")
    assert "path" not in read_network("new/bright.safetensors")["config"]["data"]


def test_save_replaces_nothing_but_an_export(generator):
    Path("notes.txt").write_text("mine")
    with pytest.raises(stylegan.InputError, match=r"notes\.txt exists"):
        generator.save("notes.txt")
    assert generator.save("a.safetensors") == generator.save("a.safetensors")
    assert Path("notes.txt").read_text() == "mine"


def test_an_edit_of_params_shows_in_the_images_and_is_saved(generator):
    before, original = generator.images([1]), copy.deepcopy(generator.params)
    brighter(generator.params)
    assert distance(generator.images([1]), before) >= 31
    assert distance(stylegan.load(generator.save("a.safetensors")).images([1]), generator.images([1])) == 0
    generator.params = jax.tree.map(np.array, original)
    assert distance(generator.images([1]), before) == 0
    brighter(generator.params)  # NumPy arrays change in place.
    assert distance(generator.images([1]), before) >= 31


def test_what_was_measured_is_measured_again_after_an_edit(generator):
    centre, directions = generator.w([0], trunc=0, class_mean=True), generator.directions(1)
    generator.params["params_ema_G"]["mapping"]["fc1"]["weight"] *= -1
    assert np.abs(generator.w([0], trunc=0, class_mean=True) - centre).max() > 0.1
    assert np.abs(generator.directions(1) - directions).max() > 0.1


def test_a_pickled_generator_keeps_its_edits(generator):
    brighter(generator.params)
    again = pickle.loads(pickle.dumps(generator))
    assert distance(again.images([1, 2], label="rose"), generator.images([1, 2], label="rose")) == 0


def test_dir_shows_the_api():
    assert {"load", "train", "evaluate"} <= set(dir(stylegan))
    assert all(getattr(stylegan, name) for name in dir(stylegan))


def test_pillow_takes_an_image_and_a_notebook_shows_them(network):
    pixels = network.generator.images(range(3))
    for image in (pixels[1], pixels[1, ::-1], next(network.generator.batches([1]))[0]):
        assert distance(np.atleast_3d(Image.fromarray(image)), image) == 0
    scale = 96 // pixels.shape[2]
    assert distance(read(io.BytesIO(pixels._repr_png_()))[::scale, ::scale], np.hstack(pixels)) == 0
    assert distance(read(io.BytesIO(pixels[2]._repr_png_()))[::scale, ::scale], pixels[2]) == 0
    assert pixels[0, 0]._repr_png_() is None


def test_pictures_are_otherwise_a_plain_array(networks):
    pixels = networks["grey, no labels"].generator.images(range(3))
    assert type(pixels.mean()) is np.float64 and type(pixels / 255) is np.ndarray
    assert np.array(pixels[0]).shape == jax.jit(lambda image: image)(pixels[0]).shape == (8, 8, 1)
    assert b"stylegan" not in pickle.dumps(pixels)
    pixels //= 2
    assert pixels.max() < 128
