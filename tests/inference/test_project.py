"""`stylegan project` finds a generated image again, and with `--tune` any photo."""

import types
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan import console
from stylegan.checkpoint import Checkpointer
from stylegan.cli import main
from stylegan.data import read_image
from stylegan.images import save_png
from stylegan.inference import steps
from stylegan.inference.generator import model_of
from stylegan.inference.perceptual import Perception, load_perception
from stylegan.inference.projection import Search
from stylegan.networks.generator import EMA_ENTRIES
from tests.inference.pixels import distance, psnr, read

# Two pictures that no generator of the tests can draw.
FOREIGN = np.random.RandomState(0).randint(40, 216, (2, 4, 4, 3), np.uint8).repeat(2, axis=1).repeat(2, axis=2)


def search(generator, label=None, steps=1):
    return Search(model_of(generator), "w", steps, label, 0)


def recover(network, w, tmp_path, *flags):
    """Project the image of `w`, and return the styles that were found."""
    target = network.generator.synthesise(w)[0]
    save_png(tmp_path / "photo.png", target)
    assert network.run("project", "--target", "photo.png", *flags) == 0
    found = np.load("out/projected_w.npz")["w"]
    assert found.shape == (1, 4, 8) and found.dtype == np.float32
    assert distance(read("out/target.png"), target) == 0
    assert distance(read("out/proj.png"), network.direct_pixels(found)[0]) <= 1
    start = search(network.generator).starts(target[None])[:, None].repeat(4, axis=1)
    assert psnr(read("out/proj.png"), target) >= max(25, psnr(network.generator.synthesise(start)[0], target) + 3)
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
    w = recover(network, network.generator.w([85]), tmp_path, "--features", "none", "--space", "w")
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


def test_each_image_of_a_folder_is_projected_as_it_would_be_alone(trained, monkeypatch):
    monkeypatch.setattr("stylegan.cli.project._PHOTOS_A_GROUP", 2)
    names = {"a.bmp": "a.bmp", "a.png": "a.png", "more/b.png": "more/b"}
    Path("photos/more").mkdir(parents=True)
    Path("photos/notes.txt").write_text("no image")
    for name, pixels in zip(names, trained.generator.images([1, 2, 3]), strict=True):
        Image.fromarray(pixels).save(f"photos/{name}")
    flags = "--target", "photos", "--outdir", "photos/out", "--features", "none", "--num-steps", 5
    for _ in range(2):  # The results of the first are no photos for the second.
        assert trained.run("project", *flags) == 0
    alone = [trained.generator.project(f"photos/{name}", features=None, num_steps=5) for name in names]
    together = np.load("photos/out/projected_w.npz")["w"]
    np.testing.assert_allclose(together, np.concatenate(alone), atol=1e-3)
    for w, folder in zip(together[:, None], names.values(), strict=True):
        assert distance(read(f"photos/out/{folder}/proj.png"), trained.generator.synthesise(w)[0]) == 0


@pytest.mark.slow
@pytest.mark.optimised
def test_a_mixed_image_is_recovered_in_w_plus_with_the_default_features(trained, tmp_path):
    mixed = trained.generator.w([85, 4, 7, 2])[None, :, 0]
    w = recover(trained, mixed, tmp_path, "--num-steps", 150)
    assert np.abs(w - w[:, :1]).max() > 0.1


@pytest.mark.slow
def test_a_photo_is_read_as_training_would_read_it(trained):
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (20, 50, 3), np.uint8)).save("a.jpg", exif=exif)
    with Checkpointer("padded") as checkpointer:
        entries = {name: trained.saved[name] for name in (*EMA_ENTRIES, "architecture", "dataset")}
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

    def error_there(activations):
        w = search(generator, steps=200).run(target[None], Perception({}, activations), None)
        return distance(generator.synthesise(w)[0, 0, 0], target[0, 0])

    assert error_there(only_the_first_pixel) < error_there(load_perception(None).activations) / 2


def test_the_search_starts_from_the_nearest_sample_of_any_class_or_of_the_given_one(trained):
    generator = trained.generator
    z = np.random.default_rng(0).standard_normal((512, 8))
    daisies, roses = (generator.map(z, label=label) for label in (0, 1))
    photos = generator.synthesise([daisies[10], roses[11]])
    np.testing.assert_allclose(search(generator).starts(photos), [daisies[10, 0], roses[11, 0]], atol=1e-5)
    for start in search(generator, "rose").starts(photos):
        assert np.abs(roses[:, 0] - start).max(axis=1).min() < 1e-5


def test_a_poor_fit_is_told_and_the_styles_stay_where_the_generators_own_are(trained, capsys):
    save_png(Path("a.png"), FOREIGN[0])
    assert trained.run("project", "--target", "a.png", "--features", "none") == 0
    assert "The fit is poor (below 22 dB). Add --tune" in capsys.readouterr().err
    model = model_of(trained.generator)
    whitened = (np.load("out/projected_w.npz")["w"] - model.mean) @ np.linalg.inv(model.basis)
    assert np.sqrt(np.mean(whitened**2)) < 3


@pytest.mark.slow
def test_tuning_gives_a_generator_that_draws_the_photos_and_still_edits(trained, capsys):
    Path("photos").mkdir()
    for name, photo in zip("ab", FOREIGN, strict=True):
        save_png(Path(f"photos/{name}.png"), photo)
    assert trained.run("project", "--target", "photos", "--features", "none", "--tune", "--tune-steps", 300) == 0
    assert "poor" not in capsys.readouterr().err
    assert main(["generate", "--network", "out/generator.safetensors", "--projected-w", "out/projected_w.npz"]) == 0
    for row, name in enumerate("ab"):
        assert distance(read(f"out/proj0{row}.png"), read(f"out/{name}/proj.png")) == 0
        assert psnr(read(f"out/proj0{row}.png"), FOREIGN[row]) >= 24

    def change(generator):
        w = np.load("out/projected_w.npz")["w"]
        return (generator.synthesise(generator.edit(w, 0, 1)) - generator.synthesise(w).astype(float)).ravel()

    assert np.corrcoef(change(trained.generator), change(stylegan.load("out/generator.safetensors")))[0, 1] > 0.7
    assert main(["export", "--network", "out/generator.safetensors", "--format", "nvidia", "--output", "a.pkl"]) == 0
    assert (
        distance(stylegan.load("a.pkl").synthesise(np.load("out/a/projected_w.npz")["w"])[0], read("out/proj00.png"))
        <= 1
    )
    again = "--network", "out/generator.safetensors", "--target", "photos", "--tune"
    assert main(["project", *again]) == 2 and "would replace the network" in capsys.readouterr().err


def test_a_caller_can_watch_and_cancel_a_projection(trained):
    shares = []

    def watch(share):
        shares.append(share)
        if share >= 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained.generator.project(FOREIGN[0], features=None, num_steps=10, on_progress=watch)
    assert shares == [0.1, 0.2, 0.3]


def test_the_time_left_does_not_count_compiling(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(console, "time", types.SimpleNamespace(monotonic=lambda: now))
    with steps.counting_steps("Projecting", 61, None) as count_step:
        for seconds in (3600, *[1] * 10):
            now += seconds
            count_step()
    assert "0:00:50 left" in capsys.readouterr().err
