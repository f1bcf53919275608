"""Tar archives, WebDataset shards, parquet and .npy files give what a folder of the same images gives."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from stylegan.errors import InputError
from tests.data.drawing import classes, everything, load, npy, python, shade, shades, warned, write, write_tar

LEVELS, CLASSES = [0, 80, 160, 240], ["cat", "cat", "dog", "dog"]
FILES = {f"{name}/{level:03}.png": shade(level) for name, level in zip(CLASSES, LEVELS, strict=True)}


def write_parquet(path, levels, features=None, **columns):
    """As Hugging Face's `datasets` writes it."""
    table = pa.table({"image": [{"bytes": shade(level), "path": None} for level in levels], **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}, **(features or {})}}})}
    pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=3)
    return path


@pytest.fixture
def of_folder(tmp_path):
    return load(write(tmp_path / "plain", FILES)).info


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_a_tar_is_the_same_data_as_its_folder(folder, of_folder, log, compression):
    files = {f"./photos/{name}": content for name, content in reversed(FILES.items())} | {"photos/cat/._a.png": b"x"}
    path = write_tar(folder / f"a.tar.{compression}".rstrip("."), files, compression)
    assert load(path).info == of_folder and not warned(log)
    assert shades(load(path, write_cache=False, resolution=16)) == LEVELS


def test_a_link_in_a_tar_gives_a_member_and_never_a_file_outside(folder, log):
    outside = write(folder, {"outside.png": shade(9)}) / "outside.png"
    with tarfile.open(write_tar(folder / "a.tar", {"a.png": shade(80)}), "a") as archive:
        for name, target in ("b.png", "a.png"), ("c.png", str(outside)):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    assert shades(load(folder / "a.tar")) == [80, 80] and "c.png: the file is empty" in warned(log)


@pytest.mark.parametrize("compression", ["", "gz"])
@pytest.mark.parametrize("damage", [lambda data: data[: min(2048, len(data) - 5)], lambda data: data * 2])
def test_a_tar_that_is_cut_or_joined_is_never_read_in_part(folder, compression, damage):
    path = write_tar(folder / "a.tar", FILES, compression)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged or unfinished tar archive"):
        load(path)


@pytest.mark.parametrize("pattern", ["", "s-*.tar", "s-{00..01}.tar"])
@pytest.mark.parametrize(("extension", "form"), [("cls", "{}\n"), ("json", '{{"label": {}, "width": 8}}')])
def test_shards_are_labelled_by_the_files_beside_each_image(folder, pattern, extension, form):
    for shard in 0, 1:
        files = {f"{n}.png": shade(LEVELS[2 * shard + n]) for n in (0, 1)}
        write_tar(folder / f"s-0{shard}.tar", files | {f"{n}.{extension}": form.format(n).encode() for n in (0, 1)})
    dataset = load(folder / pattern)
    assert (shades(dataset), classes(dataset)) == (LEVELS, ["0", "1", "0", "1"])


def test_shards_are_no_classes_and_a_missing_one_is_named(folder):
    for shard in 0, 2:
        write_tar(folder / f"s-{shard}.tar", {"a.png": shade(shard)})
    assert load(folder).info.label_dim == 0
    with pytest.raises(InputError, match=r"missing: s-1\.tar"):
        load(folder / "s-{0..2}.tar")


def test_one_image_of_a_sample_can_be_chosen(folder):
    path = write_tar(folder / "a.tar", {"0.png": shade(80), "0.right.png": shade(255)})
    assert shades(load(path, image_column="png")) == [80]


def test_parquet_files_are_the_same_data_as_their_folder(folder, of_folder, log):
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    write_parquet(folder / "train-0.parquet", LEVELS, features, label=[0, 0, 1, 1])
    assert load(folder / "train-0.parquet").info == of_folder
    write_parquet(folder / "train-1.parquet", [7], features, label=[1])
    write_parquet(folder / "test-0.parquet", [9], features, label=[-1])
    dataset = load(folder / "train-*")
    assert (shades(dataset), classes(dataset), warned(log)) == ([*LEVELS, 7], [*CLASSES, "dog"], "")
    assert len(load(folder)) == 5 and "test-0.parquet: it has no label" in warned(log)


def test_parquet_labels_may_be_names_or_lists_of_classes(folder):
    assert classes(load(write_parquet(folder / "a.parquet", LEVELS, label=CLASSES))) == CLASSES
    features = {"tags": {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["dog", "cat"]}}}
    dataset = load(write_parquet(folder / "b.parquet", LEVELS, features, tags=[[0], [0, 1], [], [1]]))
    assert dataset.labels(range(4)).tolist() == [[1, 0], [1, 1], [0, 0], [0, 1]]
    assert dataset.info.vector_names == ("dog", "cat")


def test_a_bad_parquet_file_gets_the_cause(folder):
    pq.write_table(pa.table({"url": ["a"]}), folder / "a.parquet")
    with pytest.raises(InputError, match=r"no column with the bytes of images\. Its columns are: url"):
        load(folder)
    write(folder, {"a.parquet": (folder / "a.parquet").read_bytes()[:-9]})
    with pytest.raises(InputError, match="damaged, unfinished or no parquet file"):
        load(folder)


def test_a_readmes_picture_does_not_hide_the_shards(folder):
    write_tar(write(folder, {"banner.png": shade(1)}) / "a.tar", FILES)
    with pytest.raises(InputError, match=r"but also a\.tar.*FOLDER/\*\.tar.*data.companions to true"):
        load(folder)
    assert (shades(load(folder / "*.tar")), shades(load(folder, companions=True))) == (LEVELS, [1])


@pytest.mark.parametrize("arrange", [lambda image: image, lambda image: image.transpose(2, 0, 1) / 255])
def test_an_npy_file_for_each_image(folder, arrange):
    images = np.stack([Image.open(io.BytesIO(content)) for content in FILES.values()])
    files = {name.replace("png", "npy"): npy(arrange(image)) for name, image in zip(FILES, images, strict=True)}
    dataset = load(write(folder, files))
    np.testing.assert_array_equal(everything(dataset), images)
    assert classes(dataset) == CLASSES


def test_an_npy_file_that_is_no_image_is_named_and_never_unpickled(folder, log):
    files = {"a.npy": npy(np.zeros((8, 8))), "b.npy": npy(np.arange(9)), "c.npy": npy(np.zeros((8, 8), object))}
    assert len(load(write(folder, files))) == 1
    assert "b.npy: int64 of shape (9,) is not one image" in warned(log) and "c.npy: Object arrays" in warned(log)


def test_only_the_source_that_needs_an_extra_asks_for_it(folder):
    code = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "s3fs", "tensorflow_datasets"]))
from stylegan.cli import main
for number, source in enumerate(sys.argv[2:]):
    print("status", main(["prepare", "--source", source, "--dest", f"{sys.argv[1]}/{number}.zip"]))
"""
    sources = write_tar(folder / "a.tar", FILES), write_parquet(folder / "a.parquet", LEVELS), "s3://b/a", "tfds:mnist"
    printed = python(code, folder, *sources).communicate()[0]
    assert [line for line in printed.splitlines() if "status" in line] == ["status 0", *["status 2"] * 3], printed
    assert "[parquet]" in printed and "[s3]" in printed and "pip install tensorflow-datasets" in printed
