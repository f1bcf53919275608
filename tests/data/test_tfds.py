"""Real TFDS data sets, built in a temporary folder."""

import importlib.util
import io
import json
import shutil
import socket

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from stylegan.errors import InputError
from tests.data.drawing import classes, everything, load, shade, shades

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


class Swatches(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "small": {"digit": tfds.features.Image(shape=(28, 28, 1))},
            "label": tfds.features.ClassLabel(names=["even", "odd"]),
            "word": tfds.features.Text(),
            "place": tfds.features.Tensor(shape=(2,), dtype=np.float32),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples(range(6)), "test": self._generate_examples(range(6, 8))}

    def _generate_examples(self, levels):
        for level in levels:
            example = {"label": level % 2, "word": f"level {level}", "place": [level, 0.5]}
            digit = io.BytesIO(shade(level + 100, (28, 28), "L"))
            yield level, example | {"image": io.BytesIO(shade(level, (16, 16))), "small": {"digit": digit}}


def build(folder, file_format):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)  # A builder would look for its name in Google's bucket.
        builder = Swatches(data_dir=folder, file_format=file_format)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return str(folder)


@pytest.fixture(scope="module", autouse=True)
def no_network():
    def refuse(*arguments, **keywords):
        pytest.fail("TFDS reached for the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(socket.socket, "connect", refuse)
        yield


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return build(tmp_path_factory.mktemp("tfds"), "array_record")


def test_images_come_with_their_named_classes(prepared, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", prepared)
    dataset = load("tfds:swatches")
    assert everything(dataset).shape == (6, 16, 16, 3)
    assert sorted(zip(shades(dataset), classes(dataset), strict=True)) == list(enumerate(["even", "odd"] * 3))


def test_splits_can_be_chosen_joined_and_sliced(prepared):
    train, test, both, part = (
        shades(load("tfds:swatches:1.0.0", tfds_dir=prepared, tfds_split=split))
        for split in ("train", "test", "train+test", "train[2:4]")
    )
    assert (sorted(test), both, part) == ([6, 7], train + test, train[2:4])


def test_other_features_can_be_chosen(prepared):
    words = load("tfds:swatches", tfds_dir=prepared, tfds_label_key="word")
    assert classes(words) == [f"level {level}" for level in shades(words)]
    digits = load("tfds:swatches", tfds_dir=prepared, tfds_image_key="small/digit", tfds_label_key="place")
    assert digits.labels(range(6)).tolist() == [[level, 0.5] for level in shades(words)]
    np.testing.assert_array_equal(digits.images([0])[0, ..., 0], np.full((28, 28), shades(words)[0] + 100))


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("swatchs", {}, "holds swatches/1.0.0"),
        ("swatches:2.0.0", {}, "holds swatches/1.0.0"),
        ("someone:swatches", {}, "No readable, prepared"),
        ("", {}, "No readable, prepared"),
        ("swatches", {"tfds_split": "valid"}, "splits are: train, test"),
        ("swatches", {"tfds_split": "train[:"}, "has no split"),
        ("swatches", {"tfds_image_key": "word"}, "are: image, small/digit"),
        ("swatches", {"tfds_label_key": "lable"}, "one of: label, place, word"),
    ],
)
def test_a_wrong_name_gets_the_right_ones(prepared, name, keys, message):
    with pytest.raises(InputError, match=message):
        load(f"tfds:{name}", tfds_dir=prepared, **keys)


@pytest.mark.parametrize("labels", [None, False])
@pytest.mark.parametrize("pattern", ["*-train.array_record*", "dataset_info.json", "features.json"])
def test_a_damaged_data_set_gets_one_message(prepared, tmp_path, labels, pattern):
    [file] = shutil.copytree(prepared, tmp_path / "copy").glob(f"swatches/1.0.0/{pattern}")
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match="swatches"):
        load("tfds:swatches", tfds_dir=str(tmp_path / "copy"), labels=labels)


@pytest.mark.skipif(HAS_TENSORFLOW, reason="TensorFlow is installed")
def test_tfrecords_without_tensorflow_say_how_to_prepare_again(prepared, tmp_path):
    info = shutil.copytree(prepared, tmp_path / "copy") / "swatches/1.0.0/dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    with pytest.raises(InputError, match=r"(?s)need TensorFlow.*tfds\.data_source\(.swatches.*pip install tensorflow"):
        load("tfds:swatches", tfds_dir=str(tmp_path / "copy"))


@pytest.mark.skipif(not HAS_TENSORFLOW, reason="needs TensorFlow")
def test_tfrecords_with_tensorflow_give_the_same_data(prepared, tmp_path):
    folders = prepared, build(tmp_path / "records", "tfrecord")
    arrays, records = (load("tfds:swatches", tfds_dir=folder, tfds_split="train[1:5]+test") for folder in folders)
    assert records.info == arrays.info
