"""Writing samples with their labels as a data set that training reads: NVIDIA's zip of PNGs, or an .npz.

Images and labels go to the file as they are made, so neither is ever all in memory.
"""

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from stylegan.console import progress
from stylegan.errors import InputError
from stylegan.images import encode_png
from stylegan.inference.arguments import NoiseMode
from stylegan.inference.device_weights import slices
from stylegan.inference.generator import TrainedGenerator, model_of
from stylegan.inference.steering import Steering
from stylegan.io.atomic import replacing

_COMMENT = b"Samples from stylegan2-flax"  # Only a file with this comment is ever replaced.
_IMAGES_A_FOLDER = _LABELS_AT_ONCE = 1000


class SampleSet(NamedTuple):
    size: int
    batches: Iterable[np.ndarray]
    """All the images, as uint8 [n, H, W, C]."""
    vectors: Callable[[slice], np.ndarray]
    """Gives the labels [n, label_dim] of some rows. `label_dim` is 0 without labels."""
    names: tuple[str, ...]
    """The names of the classes, or of the numbers of a label vector. It may be empty."""
    has_classes: bool
    """Whether every label is one-hot, and is to be written as a class."""

    def labels(self) -> Iterator[np.ndarray]:
        for rows in slices(self.size, _LABELS_AT_ONCE):
            vectors = self.vectors(rows).astype(np.float32)
            yield vectors.argmax(1) if self.has_classes else vectors


def samples_of(
    generator: TrainedGenerator, steering: Steering, seeds: Sequence[int], noise_mode: NoiseMode
) -> SampleSet:
    """The images that `stylegan generate` makes for these seeds, with the label that each is conditioned on."""
    if generator.label_dim and steering.mix_seed is not None and steering.label is None:
        raise InputError("Mixing seeds of two classes leaves an image with no one label. Give --class too.")
    model, batches = model_of(generator), steering.batches(generator, seeds, noise_mode)

    def vectors(rows: slice) -> np.ndarray:
        chosen = np.array(seeds[rows])
        return model.default_labels(chosen) if steering.label is None else model.labels(steering.label, len(chosen))

    has_classes = bool(generator.class_names) and steering.class_of(generator, seeds[0]) is not None
    return SampleSet(len(seeds), batches, vectors, generator.class_names or generator.vector_names, has_classes)


def check_destination(path: Path) -> None:
    """Raise InputError unless `path` is free, or holds an earlier set of samples."""
    if path.suffix.lower() not in (".zip", ".npz"):
        raise InputError(f"--dataset is {path}. Give a name that ends in .zip or .npz.")
    if path.exists() and not (zipfile.is_zipfile(path) and _is_ours(path)):
        raise InputError(f"{path} exists, and is not an earlier set of samples. Remove it, or choose another name.")


def write_samples(path: Path, samples: SampleSet) -> None:
    """Write the samples atomically to `path`, as a zip of PNGs or an .npz, according to its extension."""
    with (
        progress("Generating", samples.size) as advance,
        replacing(path, durable=True) as partial,
        zipfile.ZipFile(partial, "x") as archive,
    ):

        def batches() -> Iterator[np.ndarray]:
            for batch in samples.batches:
                yield batch
                advance(len(batch))

        archive.comment = _COMMENT
        write = _write_arrays if path.suffix.lower() == ".npz" else _write_pngs
        write(archive, samples._replace(batches=batches()))


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _COMMENT
    except zipfile.BadZipFile:
        return False


def _write_arrays(archive: zipfile.ZipFile, samples: SampleSet) -> None:
    def write(name: str, count: int, pieces: Iterable[np.ndarray]) -> None:
        with archive.open(_member(f"{name}.npy"), "w", force_zip64=True) as file:
            for number, piece in enumerate(pieces):
                if number == 0:
                    header = {"descr": piece.dtype.str, "fortran_order": False, "shape": (count, *piece.shape[1:])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(piece.tobytes())

    write("images", samples.size, samples.batches)
    if samples.vectors(slice(1)).size:
        write("labels", samples.size, samples.labels())
    if samples.has_classes:
        write("class_names", len(samples.names), [np.array(samples.names)])


def _write_pngs(archive: zipfile.ZipFile, samples: SampleSet) -> None:
    for number, image in enumerate(image for batch in samples.batches for image in batch):
        archive.writestr(_member(_image_name(number)), encode_png(np.asarray(image)))
    with archive.open(_member("dataset.json"), "w", force_zip64=True) as file:
        _write_label_file(file, samples)


def _write_label_file(file: IO[bytes], samples: SampleSet) -> None:
    if not samples.vectors(slice(1)).size:
        file.write(b'{"labels": null}')
        return
    file.write(f'{{"class_names": {json.dumps(samples.names)}, "labels": ['.encode())
    for number, label in enumerate(label for labels in samples.labels() for label in labels.tolist()):
        file.write(f"{',' * bool(number)}\n{json.dumps([_image_name(number), label])}".encode())
    file.write(b"]}")


def _image_name(number: int) -> str:
    return f"{number // _IMAGES_A_FOLDER:05d}/img{number:08d}.png"


def _member(name: str) -> zipfile.ZipInfo:
    """A zip entry with no timestamp, so that the same samples always give the same file."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o100644 << 16
    return member
