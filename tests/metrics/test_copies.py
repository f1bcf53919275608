"""The copy check catches disguised copies, accuses few new images, and needs no pretrained network."""

import io
import json
import re
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from stylegan.cli import main
from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from stylegan.metrics import copies, set_scorer
from stylegan.metrics.likeness import Gallery


@pytest.fixture(scope="module")
def garments():
    images = open_dataset(DataConfig(path="fashion-mnist-2k"), write_cache=False).images(range(0, 2000, 4))
    return np.random.RandomState(0).permutation(images)


@pytest.fixture
def check(tmp_path, cache, capsys, caplog, monkeypatch):
    """Gives the share of copies, and what the command said."""
    caplog.set_level("INFO")
    monkeypatch.delattr(set_scorer, "load_features")

    def run(samples, training, *flags):
        np.save(tmp_path / "samples.npy", samples), np.save(tmp_path / "training.npy", training)
        sets = "--images", tmp_path / "samples.npy", "--data", tmp_path / "training.npy"
        assert main(["evaluate", "--metrics", "copies", "--json", *map(str, (*sets, *flags))]) == 0
        scores, name = json.loads(capsys.readouterr().out), f"copies/pixels/{len(samples)}"
        assert list(scores) == [name, f"{name}/error"] and 0 < scores[f"{name}/error"] < 0.3
        return scores[name], caplog.text

    return run


def disguised(images):
    rng, results = np.random.RandomState(1), []
    for image in images / 255:
        image = np.roll(image[:, :: rng.choice([1, -1])], rng.randint(-2, 3, 2), (0, 1))
        image = gaussian_filter(image, rng.uniform(0.5, 1.5), axes=(0, 1)) ** rng.uniform(0.7, 1.4)
        results.append((image * rng.uniform(180, 300) + rng.uniform(-20, 20)).clip(0, 255))
    return np.uint8(results)


def as_jpeg(image, quality):
    Image.fromarray(image[..., 0]).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))[..., None]


def test_disguised_copies_are_caught_and_new_images_are_not_accused(check, garments, tmp_path):
    training, new = garments[:300], garments[300:]
    share, said = check(disguised(training[:64]), training, "--outdir", tmp_path / "out")
    assert share >= 0.95 and "no guarantee of privacy" in said and str(tmp_path / "out/nearest-pairs.png") in said
    assert Image.open(tmp_path / "out/nearest-pairs.png").height > 8 * 128
    assert check(new, training)[0] <= 0.02


def test_held_out_images_set_the_threshold_even_if_some_have_leaked(check, garments, tmp_path):
    training, samples = garments[:60], np.concatenate([disguised(garments[:10]), garments[60:90]])
    np.save(tmp_path / "held.npy", np.concatenate([garments[100:160], training[:20]]))
    assert check(samples, training, "--held-out", tmp_path / "held.npy")[0] == 0.25


@pytest.mark.parametrize("exactly", [True, False])
def test_duplicates_in_the_data_are_reported_and_hide_no_copy(check, garments, exactly):
    repeated = [image if exactly else as_jpeg(image, 75 + n) for image in garments[:4] for n in range(20)]
    training = np.concatenate([repeated, garments[4:204]])
    share, said = check(disguised(garments[np.arange(20) % 4]), training)
    reported = re.search("About ([0-9]+) of the 280 training images have a duplicate", said)
    assert share >= 0.95 and int(reported[1]) == pytest.approx(80, abs=0 if exactly else 4)
    assert check(garments[300:400], training)[0] <= 0.02


def test_data_that_holds_its_own_mirror_images_still_calibrates(check, garments):
    training = np.concatenate([garments[:150], garments[:150, :, ::-1]])
    assert check(disguised(garments[:32]), training)[0] >= 0.95 and check(garments[300:400], training)[0] <= 0.02


@pytest.mark.parametrize("count", [1, 2, 3, 10])
def test_a_few_training_images_are_enough(check, garments, count):
    noise = np.random.RandomState(0).randint(0, 256, (4, 32, 32, 1), np.uint8)
    samples = np.concatenate([disguised(garments[np.arange(4) % count]), noise])
    assert check(samples, garments[:count])[0] == 0.5


def test_blank_images_are_no_copies_and_transparency_is_seen(check, garments):
    cut_outs = np.concatenate([np.full((40, 32, 32, 3), 255, np.uint8), garments[:40]], -1)  # white, in alpha alone
    blank = np.zeros_like(cut_outs[:4])
    assert check(np.concatenate([cut_outs[:4, :, ::-1], blank]), [*cut_outs, blank[0]], "--channels", 4)[0] == 0.5


def test_the_sheet_pairs_each_copy_with_its_own_original(garments, tmp_path, cache):
    np.save(tmp_path / "training.npy", garments[:50])
    training = open_dataset(DataConfig(path=str(tmp_path / "training.npy")))
    samples = np.concatenate([garments[50:90], garments[[7, 31], :, ::-1]])
    found = copies.CopyDetector(training, None).check(iter(samples), len(samples))
    assert {pair.nearest for pair in found.nearest[:2]} == {7, 31}
    assert all(np.array_equal(pair.image[:, ::-1], garments[pair.nearest]) for pair in found.nearest[:2])


def test_each_further_training_image_needs_less_memory_to_search_than_its_features_would():
    def peak(count):
        thumbnails = np.random.RandomState(0).randint(0, 256, (count, 32, 32), np.uint8)
        tracemalloc.start()
        try:
            Gallery(thumbnails).search(thumbnails[:32])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(5000) - peak(2000) < 3000 * 384 * 4
