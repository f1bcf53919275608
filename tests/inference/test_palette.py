"""A network that was trained on pixel art draws with hard alpha and a small palette."""

import numpy as np
import pytest

import stylegan
from stylegan.checkpoint import Checkpointer
from stylegan.cli import main
from stylegan.data.pixel_art import PixelArt
from stylegan.inference.generator import model_of
from stylegan.inference.palette import finished
from stylegan.inference.targets import read_target
from stylegan.interop import export_network
from stylegan.metrics.set_scorer import SetScorer
from tests.data.drawing import sprite
from tests.inference.pixels import read

ART = PixelArt(palette_size=5, hard_alpha=True)


def colours(image):
    return len(np.unique(image.reshape(-1, image.shape[-1]), axis=0))


@pytest.fixture
def plain(networks):
    return networks["RGBA rectangle, label vectors"]


@pytest.fixture
def path(plain, tmp_path):
    entries = {name: plain.saved[name] for name in ("architecture", "params_ema_G", "w_avg", "noise_const")}
    with Checkpointer(tmp_path / "network") as checkpointer:
        checkpointer.save(0, entries | {"dataset": {"class_names": list("abc"), "pixel_art": ART._asdict()}})
    return tmp_path / "network"


def test_a_noisy_sprite_gets_its_shape_and_its_colours_back():
    clean = np.stack([sprite(seed) for seed in range(4)])
    clean *= clean[..., 3:] > 0
    noisy = (clean + np.random.default_rng(0).integers(-12, 13, clean.shape)).clip(0, 255).astype(np.uint8)
    mended = finished(noisy, ART)
    np.testing.assert_array_equal(mended[..., 3], clean[..., 3])
    assert [colours(image) for image in mended] == [5] * 4
    assert np.abs(mended.astype(int) - clean).max() <= 12  # The eye, of one pixel, included.
    np.testing.assert_array_equal(finished(clean, ART), clean)
    np.testing.assert_array_equal(finished(noisy, PixelArt(5, hard_alpha=False))[..., 3], noisy[..., 3])


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_noise_and_an_empty_image_are_finished_with_any_channels(channels):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 8, channels), np.uint8) * np.uint8([[[[1]]], [[[0]]]])
    assert [colours(image) for image in finished(pixels, ART)] == [5, 1]


def test_python_the_command_the_explorer_and_exports_draw_the_same(path, plain):
    generator, raw = stylegan.load(path), plain.generator.images(range(3))
    expected = finished(raw, ART)
    assert colours(raw[2]) > 5 == colours(expected[2])
    np.testing.assert_array_equal(generator.images(range(3)), expected)
    np.testing.assert_array_equal(model_of(generator).synthesise_one(generator.w([2])), expected[2])
    for network in path, export_network(path, "safetensors", "a.safetensors"), export_network(path, "onnx", "a.onnx"):
        assert main(["generate", "--network", str(network), "--seeds", "2"]) == 0
        np.testing.assert_array_equal(read("out/seed0002.png"), expected[2])


def test_a_video_has_hard_alpha_and_no_palette_to_flicker(path):
    assert main(["interpolate", "--network", str(path), "--seeds", "0,1", "--w-frames", "2", "--frames", "f"]) == 0
    frame = read("f/frame00001.png")
    assert np.unique(frame[..., 3]).tolist() == [0, 255] and colours(frame) > 5


def test_a_photo_to_project_is_resized_without_blur(path):
    target = read_target(model_of(stylegan.load(path)), sprite(0))
    assert np.unique(target[..., 3]).tolist() == [0, 255]


def test_the_scored_samples_have_their_palettes(path, monkeypatch):
    monkeypatch.setattr(SetScorer, "score", lambda _, images, *__: {"most": max(map(colours, images(0)(range(4))))})
    np.save("reals.npy", np.stack([sprite(seed) for seed in range(30)]))
    assert stylegan.evaluate(path, "reals.npy", metrics="copies", samples=30) == {"most": 5}
