"""`generate --dataset` writes the seeds' images and labels as a data set that training reads."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from stylegan.inference.generator import model_of
from stylegan.inference.sample_sets import SampleSet, write_samples


def opened(path, generator):
    height, width, channels = generator.image_shape
    return open_dataset(DataConfig(path=path, resolution=f"{width}x{height}", channels=channels), write_cache=False)


@pytest.mark.parametrize("path", ["new/samples.zip", "samples.NPZ"])
def test_training_reads_back_the_images_and_their_labels(network, path):
    generator, seeds = network.generator, [5, 0, 1, 2, 3, 9]
    assert network.run("generate", "--seeds", "5,0-3,9", "--trunc", 0.7, "--dataset", path) == 0
    dataset = opened(path, generator)
    np.testing.assert_array_equal(dataset.images(range(6)), generator.images(seeds, trunc=0.7))
    np.testing.assert_array_equal(dataset.labels(range(6)), model_of(generator).default_labels(np.array(seeds)))
    assert (len(dataset), dataset.info.class_names) == (6, generator.class_names) and not Path("out").exists()


@pytest.mark.parametrize("path", ["samples.zip", "samples.npz"])
@pytest.mark.parametrize(("label", "vector"), [("rose", [0, 1]), ("0.25,0.75", [0.25, 0.75])])
def test_a_given_class_or_vector_is_every_images_label(trained, path, label, vector):
    assert trained.run("generate", "--seeds", "0-3", "--class", label, "--dataset", path) == 0
    assert opened(path, trained.generator).labels(range(4)).tolist() == [vector] * 4


def test_only_an_earlier_set_of_samples_is_replaced(trained, capsys):
    for seeds in ("0-3", "0-4"):
        assert trained.run("generate", "--seeds", seeds, "--dataset", "samples.npz") == 0
    assert len(np.load("samples.npz")["images"]) == 5
    np.savez("photos.npz", images=np.zeros((2, 8, 8)))
    before = Path("photos.npz").read_bytes()
    assert trained.run("generate", "--dataset", "photos.npz") == 2 and Path("photos.npz").read_bytes() == before
    assert "is not an earlier set of samples" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [("a.tar", "ends in .zip or .npz"), ("a.zip --grid", "Leave out --grid"), ("a.zip --mix-seed 1", "Give --class")],
)
def test_a_mistake_writes_nothing(trained, capsys, flags, message):
    assert trained.run("generate", "--dataset", *flags.split()) == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())


@pytest.mark.parametrize("name", ["samples.zip", "samples.npz"])
def test_the_images_are_not_kept_in_memory(name):
    batches = (np.zeros((4, 128, 128, 3), np.uint8) for _ in range(50))  # 10 MB in all
    tracemalloc.start()
    try:
        write_samples(Path(name), SampleSet(200, batches, lambda rows: np.ones((200, 1))[rows], ("one",), True))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
