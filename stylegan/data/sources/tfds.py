"""A data set that tensorflow-datasets has prepared in a local folder. Nothing is downloaded."""

import contextlib
import importlib.util
import json
import os
import shlex
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
import xxhash
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.proto import tf_example_pb2

from stylegan.config.data import DataConfig
from stylegan.console import progress
from stylegan.data import limits
from stylegan.data.decoding import Content, as_array_if_mnist
from stylegan.data.labels import Labels, labels_from_names, labels_from_numbers, no_labels
from stylegan.data.phrases import listed
from stylegan.data.sources.source import Names, Source, file_stamp
from stylegan.errors import InputError
from stylegan.locations import expand_home


def open_tfds(name: str, config: DataConfig) -> Source:
    """Open a prepared TFDS data set as a Source. `name` may include a config and a version: `lsun/bedroom:3.1.0`."""
    folder = Path(expand_home(config.tfds_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"))
    try:
        return _source(name, config, folder)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # TFDS, protobuf and the record readers each have their own kinds for damaged files.
        raise InputError(f"Cannot read {config.path} in {folder}, whose files may be damaged: {error}") from error


def _source(name: str, config: DataConfig, folder: Path) -> Source:
    """Make a Source from a TFDS split. It bypasses TFDS's decoders, so that images are decoded as other files are."""
    info, records = _open_split(name, config.tfds_split, folder)
    limits.check(config.path, len(records), limits.MAX_IMAGES, "images")
    features = _flattened(info.features)
    image_key = _image_key(features, config)
    label_key = _label_key(features, config)
    lock = threading.Lock()  # An ArrayRecord reader keeps a position.

    def read(index: int) -> Content:
        with lock:
            record = records[index]
        [encoded] = _values(record, image_key)
        return as_array_if_mnist(encoded) if features[image_key].shape == (28, 28, 1) else encoded

    shards = sorted({Path(part.filename).resolve() for part in info.splits[config.tfds_split].file_instructions})
    states = [(str(shard), file_stamp(shard.stat())) for shard in shards]
    stamp = xxhash.xxh3_128_hexdigest(repr((states, config.tfds_split, image_key)).encode())
    return Source(
        path=config.path,
        names=Names(len(records), "record {}".format),
        read=read,
        stamp=lambda index: f"{stamp} {index}",
        labels=_labels(records, label_key, features[label_key], config.path) if label_key else no_labels(len(records)),
        typical_bytes=int(info.dataset_size) // info.splits.total_num_examples,
    )


def _open_split(name: str, split: str, folder: Path) -> tuple[Any, Sequence[bytes]]:
    """The data set's DatasetInfo, and the serialised examples of the split."""
    try:
        # Unlike `tfds.builder`, this never turns to the network for a name that it does not find.
        builder = read_only_builder.builder_from_files(name, data_dir=folder)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        found = sorted(str(file.parent.relative_to(folder)) for file in folder.glob("*/**/dataset_info.json"))
        raise InputError(
            f"No readable, prepared TFDS data set {name!r} is in {folder}, which holds {listed(found) or 'none'}. "
            f"Set data.tfds_dir, or prepare it there:\n  {_prepare_command(name, folder)}"
        ) from error
    info = builder.info
    try:
        parts = info.splits[split].file_instructions
    except (KeyError, ValueError, AssertionError) as error:
        raise InputError(
            f"tfds:{name} has no split {split!r}. Its splits are: {listed(map(str, info.splits))}."
        ) from error
    if not parts:
        raise InputError(f"The split {split!r} of tfds:{name} is empty.")

    if tfds.core.FileFormat.ARRAY_RECORD in info.available_file_formats():
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        return info, builder.as_data_source(split, deserialize_method=raw, file_format="array_record")
    is_tfrecord = info.file_format in (None, tfds.core.FileFormat.TFRECORD)
    if is_tfrecord and importlib.util.find_spec("tensorflow"):
        return info, _read_tfrecords(parts)
    stored_as = "TFRecord files, which need TensorFlow" if is_tfrecord else f"{info.file_format.value} files"
    raise InputError(
        f"tfds:{name} in {folder} is stored as {stored_as}. Prepare it again as array_record in a new folder, "
        f"and set data.tfds_dir to that:\n  {_prepare_command(name, Path(f'{folder}_array_record'))}"
    )


def _prepare_command(name: str, folder: Path) -> str:
    quoted_name, quoted_folder = (json.dumps(text, ensure_ascii=False) for text in (name, str(folder)))
    code = f"import tensorflow_datasets as tfds; tfds.data_source({quoted_name}, data_dir={quoted_folder})"
    return f"python -c {shlex.quote(code)}\nFor most data sets that command needs TensorFlow: pip install tensorflow."


def _read_tfrecords(parts: Sequence[Any]) -> list[bytes]:
    """Read all the records into memory, still encoded, since TFRecord files have no random access."""
    import tensorflow as tf

    with contextlib.suppress(RuntimeError):  # It is too late if the caller's program already uses TensorFlow.
        tf.config.set_visible_devices([], "GPU")  # TensorFlow would take the memory that JAX needs.
    records: list[bytes] = []
    for part in parts:
        records.extend(tf.data.TFRecordDataset(part.filename).skip(part.skip).take(part.take).as_numpy_iterator())
    return records


def _flattened(features: Any, prefix: str = "") -> dict[str, Any]:
    """Flatten nested TFDS features to a dict with the keys that records use, such as `face/image`."""
    flat = {}
    for key, feature in features.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            flat.update(_flattened(feature, f"{prefix}{key}/"))
        else:
            flat[prefix + key] = feature
    return flat


def _image_key(features: dict[str, Any], config: DataConfig) -> str:
    images = [
        key
        for key, feature in features.items()
        if isinstance(feature, tfds.features.Image) and np.issubdtype(feature.np_dtype, np.integer)
    ]
    key = config.tfds_image_key or (images[0] if len(images) == 1 else "image")
    if key not in images:
        raise InputError(
            f"{config.path} has no image feature called {key!r}. Its image features, for data.tfds_image_key, "
            f"are: {listed(sorted(images)) or 'none'}."
        )
    return key


def _label_key(features: dict[str, Any], config: DataConfig) -> str | None:
    if config.labels is False:
        return None
    classes = [key for key, feature in features.items() if isinstance(feature, tfds.features.ClassLabel)]
    usable = [key for key, feature in features.items() if _can_be_label(feature)]
    key = config.tfds_label_key or (classes[0] if len(classes) == 1 else "label")
    if key in usable:
        return key
    if config.tfds_label_key or classes:
        raise InputError(
            f"{config.path} has no label feature called {key!r}. Set data.labels to false, or data.tfds_label_key "
            f"to one of: {listed(sorted(usable)) or 'none'}."
        )
    return None


def _can_be_label(feature: Any) -> bool:
    """Whether a TFDS feature can be a label: a class, a text, a number, or a vector of fixed length."""
    if isinstance(feature, tfds.features.ClassLabel | tfds.features.Text):
        return True
    plain = type(feature) in (tfds.features.Tensor, tfds.features.Scalar)
    return plain and len(feature.shape) <= 1 and None not in feature.shape


def _labels(records: Sequence[bytes], key: str, feature: Any, path: str) -> Labels:
    values = []
    with progress("Reading labels", len(records)) as advance:
        for index in range(len(records)):
            values.append(_values(records[index], key))
            advance(1)
    labels = np.array(values).reshape(len(records), -1)
    if feature.shape == ():
        labels = labels[:, 0]
    if feature.np_dtype in (np.str_, np.object_) and labels.ndim == 1:
        return labels_from_names([name.decode(errors="replace") for name in labels.tolist()], path)
    class_names = feature.names if isinstance(feature, tfds.features.ClassLabel) else ()
    return labels_from_numbers(labels, f"The feature {key!r} of {path}", class_names)


def _values(record: bytes, key: str) -> list[Any]:
    feature = tf_example_pb2.Example.FromString(record).features.feature[key]
    return list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)
