"""MNIST's idx files and CIFAR's batches are read as they are published, and nothing in them is run."""

import functools
import gzip
import io
import os
import pickle
import struct

import numpy as np
import pytest

from stylegan.errors import InputError
from tests.data.drawing import classes, everything, load, write, write_tar

RANDOM = np.random.default_rng(0)
DIGITS = np.pad(RANDOM.integers(0, 256, (4, 20, 20), np.uint8), [(0, 0), (4, 4), (4, 4)])
PHOTOS = RANDOM.integers(0, 256, (4, 32, 32, 3), np.uint8)
ROWS, LABELS = PHOTOS.transpose(0, 3, 1, 2).reshape(4, -1), [2, 0, 1, 2]
NAMES, CLASSES = ["plane", "car", "bird"], ["bird", "plane", "car", "bird"]


def idx(values):
    return struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape) + values.astype(np.uint8).tobytes()


@pytest.mark.parametrize(("form", "pack"), [("{}-{}-idx{}-ubyte.gz", gzip.compress), ("{}-{}.idx{}-ubyte", bytes)])
def test_idx_files_give_padded_digits_with_their_labels(folder, form, pack):
    for split, count in ("train", 4), ("t10k", 3):
        write(folder, {form.format(split, "images", 3): pack(idx(DIGITS[:count]))})
        write(folder, {form.format(split, "labels", 1): pack(idx(np.array(LABELS[:count])))})
    for path in folder, folder / form.format("train", "images", 3):
        dataset = load(path)
        np.testing.assert_array_equal(everything(dataset)[..., 0], np.pad(DIGITS, [(0, 0), (2, 2), (2, 2)]))
        assert classes(dataset) == list(map(str, LABELS))
    assert len(load(folder / form.format("t10k", "images", 3), labels=False)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(idx(DIGITS))[:-20], "damaged, unfinished"),
        (gzip.compress(idx(DIGITS)[:-1]), "does not hold the 3,136 values"),
        (b"<html>Not found</html>", "no idx file"),
        (gzip.compress(struct.pack(">4I", 2051, 2 * 10**6, 28, 28)), "limit of 200 times its size"),
        (gzip.compress(struct.pack(">4I", 2051, 10**9, 28, 28)), "limit of 8,000,000,000"),
    ],
    ids=range(5),
)
def test_a_bad_idx_file_gets_the_cause(folder, content, message):
    with pytest.raises(InputError, match=message):
        load(write(folder, {"train-images-idx3-ubyte.gz": content}))


def as_python_2(content):
    """As the published files are: all text is Python 2's string of bytes."""

    def save_string(pickler, text):
        text = text if isinstance(text, bytes) else text.encode()
        pickler.write(pickle.BINSTRING + struct.pack("<i", len(text)) + text)

    pickler = pickle._Pickler(file := io.BytesIO(), 2)
    pickler.dispatch = pickler.dispatch | {bytes: save_string, str: save_string}
    pickler.dump(content)
    return file.getvalue().replace(b"numpy._core", b"numpy.core")


def pickled(dump):
    halves = {f"data_batch_{n + 1}": {b"data": ROWS[2 * n :][:2], b"labels": LABELS[2 * n :][:2]} for n in (0, 1)}
    files = halves | {"test_batch": halves["data_batch_1"], "batches.meta": {b"label_names": [*map(str.encode, NAMES)]}}
    return {f"cifar-10-batches-py/{name}": dump(content) for name, content in files.items()}


VERSIONS = {
    **{f"protocol {protocol}": pickled(functools.partial(pickle.dumps, protocol=protocol)) for protocol in (2, 4, 5)},
    "Python 2": pickled(as_python_2),
    "CIFAR-100": {
        "cifar-100-python/train": pickle.dumps({"data": ROWS, "fine_labels": LABELS, "coarse_labels": [0] * 4}),
        "cifar-100-python/meta": pickle.dumps({"fine_label_names": NAMES}),
    },
    "binary": {
        "cifar-10-batches-bin/data_batch_1.bin": np.column_stack([np.uint8(LABELS), ROWS]).tobytes(),
        "cifar-10-batches-bin/batches.meta.txt": "\n".join(NAMES).encode(),
    },
}


@pytest.mark.parametrize("files", VERSIONS.values(), ids=VERSIONS)
def test_cifar_gives_its_training_images_with_named_classes(folder, tmp_path, files):
    for path in write_tar(tmp_path / "cifar.tar.gz", files, "gz"), next(write(folder, files).iterdir()):
        dataset = load(path)
        np.testing.assert_array_equal(everything(dataset), PHOTOS)
        assert classes(dataset) == CLASSES


def test_a_batch_that_asks_for_code_is_refused_without_running_it(folder):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    with pytest.raises(InputError, match="mkdir, which is never loaded"):
        load(write(folder, {"data_batch_1": pickle.dumps({"data": Call()})}))
    assert not (folder / "ran").exists()
