import tracemalloc

import numpy as np
import pytest

from stylegan.errors import InputError
from tests.data.drawing import ROOT, classes, everything, load

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 8, 16, 3), np.uint8)


def test_the_embedded_sample_is_padded_with_black_and_has_named_classes():
    dataset = load("fashion-mnist-2k")
    with np.load(ROOT / "data/fashion-mnist-2k.npz") as stored:
        np.testing.assert_array_equal(everything(dataset)[..., 0], np.pad(stored["images"], [(0, 0), (2, 2), (2, 2)]))
        np.testing.assert_array_equal(dataset.labels(range(2000)), np.eye(10)[stored["labels"]])
    assert (dataset.info.channels, dataset.info.class_names[1], dataset.info.class_names[8]) == (1, "trouser", "bag")
    assert load("fashion-mnist-2k", labels=False).info.label_dim == 0


def test_an_archive_may_name_its_classes(folder):
    np.savez(folder / "a.npz", images=IMAGES, labels=[1, 0, 1], class_names=["rose", "daisy"])
    dataset = load(folder / "a.npz")
    assert dataset.info.class_names == ("rose", "daisy") and dataset.labels([0]).tolist() == [[0, 1]]
    assert dataset.of_class(1).tolist() == [0, 2]


@pytest.mark.parametrize(
    "stored",
    [
        IMAGES,
        IMAGES.transpose(0, 3, 1, 2),
        np.asfortranarray(IMAGES),
        IMAGES.astype(np.int64),
        IMAGES.astype(">u2") * 257,
        IMAGES.astype(np.float32),
        IMAGES / 255,
        IMAGES / 127.5 - 1,
    ],
)
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez), ("a.npz", np.savez_compressed)])
def test_the_usual_layouts_and_ranges_give_the_same_pixels(folder, stored, name, save):
    save(folder / name, stored)
    np.testing.assert_array_equal(everything(load(folder / name)), IMAGES)


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"images": IMAGES, "labels": [1, 0, 1]}, ["1", "0", "1"]),
        ({"x_train": IMAGES, "y_train": [[1], [0], [1]]}, ["1", "0", "1"]),
        ({"X": IMAGES, "y": ["dog", "cat", "dog"]}, ["dog", "cat", "dog"]),
    ],
)
def test_labels_come_from_a_second_array(folder, arrays, expected):
    np.savez(folder / "a.npz", **arrays)
    assert classes(load(folder / "a.npz")) == expected


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": IMAGES, "b": IMAGES}, "no array called images. It holds: a, b"),
        ({"images": IMAGES[0]}, "not a stack of images"),
        ({"images": IMAGES[:0]}, "not a stack of images"),
        ({"images": IMAGES.reshape(3, -1)}, "not a stack of images"),
        ({"images": IMAGES * np.nan}, "must be finite"),
        ({"images": IMAGES.astype(object)}, "not a NumPy file of plain numbers"),
        ({"images": IMAGES, "labels": [0, 1]}, r"3 images, but labels of shape \(2,\)"),
    ],
)
def test_a_bad_array_gets_the_cause(folder, arrays, message):
    np.savez(folder / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load(folder / "a.npz")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
@pytest.mark.parametrize("damage", [lambda data: data[:500], lambda data: data.replace(b"), }", b"(, }")])
def test_a_damaged_file_is_refused(folder, name, save, damage):
    save(folder / name, IMAGES)
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        load(folder / name)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_the_pixels_are_never_all_in_memory(folder, name, save):
    images = np.random.default_rng(0).integers(0, 256, (1024, 256, 256), np.uint8)
    save(folder / name, images)
    tracemalloc.start()
    try:
        last = load(folder / name).images([1023])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(last[0, ..., 0], images[1023])
    assert peak < images.nbytes / 4
