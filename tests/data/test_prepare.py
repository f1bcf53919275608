import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from stylegan.cli.prepare import prepare
from stylegan.errors import InputError
from tests.data.drawing import classes, encoded, everything, load, python, quadrants, shade, shades, write
from tests.tiny import limiting_files

PREPARE = """
import sys
from stylegan.cli.prepare import prepare
prepare(sys.argv[1], sys.argv[2], overwrite=True)
"""

STOP_BEFORE_THE_LABELS = """
import signal
from stylegan.data.sources import dataset_json
dataset_json.dump_labels = lambda *arguments: print("images written") or signal.pause()
"""


@pytest.fixture
def photos(folder):
    files = {"rose/b.jpg": encoded(quadrants(), "JPEG"), "daisy/z.png": shade(9, mode="L"), "daisy/cut.png": b""}
    return str(write(folder, files))


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "out [1]" / "data [1].zip"


def test_the_zip_has_nvidias_layout(dest):
    prepare("fashion-mnist-2k", str(dest))
    with zipfile.ZipFile(dest) as archive:
        names = archive.namelist()
        assert names[999:1001] == ["00000/img00000999.png", "00001/img00001000.png"]
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        labels = json.loads(archive.read("dataset.json"))["labels"]
        last = Image.open(io.BytesIO(archive.read(names[1999])))
    sample = load("fashion-mnist-2k")
    assert labels == [
        [name, label] for name, label in zip(names[:-1], sample.labels(range(2000)).argmax(1), strict=True)
    ]
    np.testing.assert_array_equal(last, sample.images([1999])[0, ..., 0])


@pytest.mark.parametrize("keys", [{"channels": 1}, {"channels": 3, "fit": "stretch"}, {"channels": 4, "fit": "pad"}])
def test_the_zip_trains_as_its_source_does(photos, dest, log, keys):
    prepare(photos, str(dest), resolution="32x16", **keys)
    assert "daisy/cut.png: the file is empty" in log.text
    prepared = load(dest, channels=keys["channels"])
    np.testing.assert_array_equal(everything(prepared), everything(load(photos, resolution="32x16", **keys)))
    assert classes(prepared) == ["daisy", "rose"]


def test_vector_labels_are_kept_or_left_out_on_request(folder, dest):
    vectors = np.array([[0.1, 2], [3, -4]], np.float32)
    np.savez(folder / "a.npz", images=np.zeros((2, 8, 8), np.uint8), labels=vectors)
    prepare(str(folder / "a.npz"), str(dest))
    np.testing.assert_array_equal(load(dest).labels([0, 1]), vectors)
    prepare(str(folder / "a.npz"), str(dest), no_labels=True, overwrite=True)
    assert json.loads(zipfile.Path(dest, "dataset.json").read_text()) == {"labels": None}


def test_nvidias_flags_give_the_same_bytes(photos, tmp_path):
    prepare(photos, str(tmp_path / "ours.zip"), resolution="32x16")
    prepare(photos, str(tmp_path / "theirs.zip"), transform="center-crop", width=32, height=16)
    assert (tmp_path / "ours.zip").read_bytes() == (tmp_path / "theirs.zip").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"resolution": "100"}, "--resolution: .*nearest valid sizes"),
        ({"max_images": 0}, "--max-images is 0"),
        ({"range": "9,1"}, "--range: '9,1' is not a range"),
        ({"width": 32}, "both --width and --height"),
        ({"transform": "center-crop", "fit": "pad"}, "Keep one"),
        ({"background": "nope"}, "--background: 'nope'"),
        ({"source": "absent"}, "no data at absent"),
        ({"dest": "out.tar"}, r"ends in \.zip"),
        ({"dest": "/dev/null/out.zip"}, "Cannot write in /dev/null"),
    ],
)
def test_a_bad_flag_gets_the_cause_and_writes_nothing(photos, dest, flags, message):
    with pytest.raises(InputError, match=message):
        prepare(**{"source": photos, "dest": str(dest)} | flags)
    assert not dest.parent.exists()


def test_an_existing_file_is_kept_unless_it_may_be_replaced(photos, dest):
    prepare(photos, str(dest))
    with pytest.raises(InputError, match="--overwrite"):
        prepare(photos, str(dest))
    with pytest.raises(InputError, match="the source itself"):
        prepare(str(dest), str(dest), overwrite=True)


def test_a_killed_conversion_leaves_no_data_set_and_the_next_tidies_up(photos, dest):
    with python(STOP_BEFORE_THE_LABELS + PREPARE, photos, dest) as process:
        assert "images written\n" in process.stdout
        process.kill()
    assert [file.suffix for file in dest.parent.iterdir()] == [".partial"]
    prepare(photos, str(dest))
    assert list(dest.parent.iterdir()) == [dest]


def test_a_disk_that_fills_leaves_the_old_zip_and_nothing_else(photos, dest):
    write(dest.parent, {dest.name: b"the old zip"})
    assert "StyleGANError: Cannot write" in python(limiting_files(500) + PREPARE, photos, dest).communicate()[0]
    assert [file.read_bytes() for file in dest.parent.iterdir()] == [b"the old zip"]


def test_max_images_keeps_each_class_in_its_proportion(folder, dest):
    write(folder, {f"{'cat' if n < 8 else 'dog'}/{n:02}.png": shade(20 * n) for n in range(12)})
    prepare(str(folder), str(dest), max_images=6)
    assert sorted(zip(shades(load(dest)), classes(load(dest)), strict=True)) == [
        *((20 * n, "cat") for n in range(4)),
        *((20 * n, "dog") for n in (8, 9)),
    ]
    prepare(str(folder), str(dest), max_images=3, no_labels=True, overwrite=True)
    assert shades(load(dest)) == [0, 20, 40]


def test_a_range_and_a_tables_labels_reach_the_zip(folder, dest):
    deep = {f"{n}.png": encoded(Image.new("I;16", (8, 8), n)) for n in (0, 4095)}
    write(folder, deep | {"t.csv": b"file,cat,dog,age\n0.png,1,1,5\n4095.png,0,1,7"})
    prepare(str(folder), str(dest), range="0,4095", label_table="t.csv", label_columns="cat,dog")
    dataset = load(dest)
    assert shades(dataset) == [0, 255] and dataset.labels([0, 1]).tolist() == [[1, 1], [0, 1]]
    assert dataset.info.vector_names == ("cat", "dog")
