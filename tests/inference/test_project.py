"""`stylegan project` finds a generated image again, and its styles alone give the result."""

from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from stylegan.checkpoint import Checkpointer
from stylegan.cli import main
from stylegan.data import read_image
from stylegan.features import FeatureNetwork
from stylegan.images import save_png
from stylegan.inference import projection
from stylegan.inference.generator import model_of
from stylegan.inference.sampler import WEIGHTS
from tests.inference.pixels import distance, psnr, read


def recover(network, w, tmp_path, *flags):
    """Project the image of `w`, and return the styles that were found."""
    target = network.generator.synthesise(w)[0]
    save_png(tmp_path / "photo.png", target)
    assert network.run("project", "--target", "photo.png", *flags) == 0
    found = np.load("out/projected_w.npz")["w"]
    assert found.shape == (1, 4, 8) and found.dtype == np.float32
    assert distance(read("out/target.png"), target) == 0
    assert distance(read("out/proj.png"), network.direct_pixels(found)[0]) <= 1
    start = projection.choose_start(model_of(network.generator), target, None)
    assert psnr(network.generator.synthesise(start.mean)[0], target) < 25 <= psnr(read("out/proj.png"), target)
    return found


@pytest.mark.parametrize(
    "kind",
    [
        "RGB, classes",
        pytest.param("grey, no labels", marks=pytest.mark.slow),
        pytest.param("RGBA rectangle, label vectors", marks=pytest.mark.slow),
    ],
)
def test_a_generated_image_is_recovered_in_w(networks, kind, tmp_path):
    network = networks[kind]
    w = recover(network, network.generator.w([85]), tmp_path, "--features", "none", "--num-steps", 300)
    assert (w == w[:, :1]).all()


def test_python_finds_what_the_command_does_from_a_file_an_image_or_pixels(trained):
    generator = trained.generator
    pixels = generator.images([85])
    save_png(Path("a.png"), pixels[0])
    assert trained.run("project", "--target", "a.png", "--features", "none", "--num-steps", 5) == 0
    for photo in ("a.png", Path("a.png"), Image.fromarray(pixels[0]), pixels[0], pixels):
        w = generator.project(photo, features=None, num_steps=5)
        np.testing.assert_array_equal(w, np.load("out/projected_w.npz")["w"])
    assert generator.project(np.zeros((30, 20), np.uint8), features="none", num_steps=1).shape == (1, 4, 8)


def test_each_image_of_a_folder_is_projected_as_it_would_be_alone(trained):
    names = {"a.bmp": "a.bmp", "a.png": "a.png", "more/b.png": "more/b"}
    Path("photos/more").mkdir(parents=True)
    Path("photos/notes.txt").write_text("no image")
    for name, pixels in zip(names, trained.generator.images([1, 2, 3]), strict=True):
        Image.fromarray(pixels).save(f"photos/{name}")
    flags = "--target", "photos", "--outdir", "photos/out", "--features", "none", "--num-steps", 5
    for _ in range(2):  # The results of the first are no photos for the second.
        assert trained.run("project", *flags) == 0
    alone = [trained.generator.project(f"photos/{name}", features=None, num_steps=5) for name in names]
    np.testing.assert_array_equal(np.load("photos/out/projected_w.npz")["w"], np.concatenate(alone))
    for w, folder in zip(alone, names.values(), strict=True):
        assert distance(read(f"photos/out/{folder}/proj.png"), trained.generator.synthesise(w)[0]) == 0


@pytest.mark.slow
@pytest.mark.optimised
def test_a_mixed_image_is_recovered_in_w_plus_with_the_default_features(trained, tmp_path):
    mixed = trained.generator.w([85, 4, 7, 2])[None, :, 0]
    w = recover(trained, mixed, tmp_path, "--space", "w+", "--num-steps", 150)
    assert np.abs(w - w[:, :1]).max() > 0.1


@pytest.mark.slow
def test_a_photo_is_read_as_training_would_read_it(trained):
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (20, 50, 3), np.uint8)).save("a.jpg", exif=exif)
    with Checkpointer("padded") as checkpointer:
        entries = {name: trained.saved[name] for name in (*WEIGHTS, "architecture", "dataset")}
        checkpointer.save(0, entries | {"config": {"data": {"fit": "pad", "background": "blue"}}})
    flags = "--background", "red", "--features", "none", "--num-steps", "1"
    assert main(["project", "--network", "padded", "--target", "a.jpg", *flags]) == 0
    target = read("out/target.png")
    assert distance(target, read_image("a.jpg", width=8, height=8, channels=3, fit="pad", background="red")) == 0
    assert (target[:, 0] == (255, 0, 0)).all()


@pytest.mark.slow
def test_the_perceptual_term_steers_the_search(trained):
    def only_the_first_pixel(params, images):
        angles = images[:, :1, :1] * np.pi / 255
        return [jax.numpy.concatenate([jax.numpy.cos(angles), jax.numpy.sin(angles)], axis=-1)]

    generator = trained.generator
    target, *others = generator.images(range(20))
    # The other pixels pull toward one image, and this one toward another.
    target[0, 0] = max((image[0, 0] for image in others), key=lambda colour: distance(colour, target[0, 0]))
    start = projection.choose_start(model_of(generator), target, None)

    def error_there(features):
        options = {"space": "w", "steps": 200, "seed": 0, "advance": lambda _: None}
        w = projection.project(model_of(generator), target, start, features, **options)
        return distance(generator.synthesise(w)[0, 0, 0], target[0, 0])

    assert error_there(FeatureNetwork("corner", {}, None, only_the_first_pixel)) < error_there(None) / 2


def test_the_search_starts_from_the_nearest_class_unless_one_is_given(trained):
    generator = trained.generator
    means = generator.w([0, 1], trunc=0, class_mean=True)
    for label, target in enumerate(generator.synthesise(means)):
        for given, expected in ((None, label), (1 - label, 1 - label)):
            start = projection.choose_start(model_of(generator), target, given)
            assert np.linalg.norm(means - start.mean, axis=(1, 2)).argmin() == expected


def test_the_noise_penalty_finds_a_picture_at_any_scale():
    penalty = jax.jit(projection.noise_penalty)
    rng = np.random.RandomState(0)
    white = rng.randn(1, 72, 128)
    broad = np.cos(np.arange(128) * 2 * np.pi / 128)
    assert penalty(white) < 0.05
    assert penalty(white + 0.2 * broad) > 0.5  # Too faint for neighbouring pixels to show it.
    assert penalty(np.ones((1, 4, 4))) == 2
