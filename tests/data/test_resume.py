"""What happens when a run meets its data again."""

import json
import shutil

import numpy as np
import pytest

from stylegan.cli.prepare import prepare
from stylegan.data import DatasetInfo, OtherDataError
from stylegan.data.sketch import difference, sketch_of
from stylegan.errors import InputError
from tests.data.drawing import load, shade, write, write_zip

FILES = {"cat/a.png": shade(1), "cat/b.png": shade(2), "dog/c.png": shade(3)}


@pytest.fixture
def saved(folder):
    info = load(write(folder, FILES)).info
    stored = DatasetInfo.from_dict(json.loads(json.dumps(info.to_dict())))
    assert stored == info
    return stored


def warnings(log):
    return [record.message for record in log.records if record.levelname == "WARNING"]


def test_moved_or_zipped_data_is_the_same_data_even_without_the_cache(saved, folder, tmp_path, cache, log):
    moved = folder.rename(tmp_path / "moved")
    zipped = write_zip(tmp_path / "a.zip", {f"wrapper/{name}": FILES[name] for name in reversed(FILES)})
    for path in moved, zipped:
        shutil.rmtree(cache)
        assert load(path).info == saved
        load(path).info.check_resume(saved)
        load(path, write_cache=False).info.check_resume(saved)
    assert not warnings(log)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: write(folder, {"dog/d.png": shade(4)}), "1 added, 0 removed and 3 the same"),
        (lambda folder: (folder / "cat/a.png").unlink(), "0 added, 1 removed and 2 the same"),
        (lambda folder: write(folder, {"cat/a.png": shade(9)}), "1 added, 1 removed and 2 the same"),
        (lambda folder: (folder / "cat/b.png").rename(folder / "dog/b.png"), "have changed"),
    ],
)
def test_other_images_resume_with_a_warning(saved, folder, log, change, message):
    change(folder)
    load(folder).info.check_resume(saved)
    [warning] = warnings(log)
    assert message in warning


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"resolution": "16x8"}, "8x8 images.*16x8"),
        ({"channels": 1}, "3 channels.*1 channel"),
        ({"labels": False}, "no labels"),
    ],
)
def test_another_shape_is_refused(saved, folder, keys, message):
    with pytest.raises(InputError, match=message):
        load(folder, **keys).info.check_resume(saved)


def test_renamed_refitted_or_converted_images_are_the_same_and_others_are_not(saved, folder, tmp_path):
    (folder / "cat/a.png").rename(folder / "cat/z.png")
    prepare(str(folder), str(tmp_path / "a.zip"))
    for dataset in load(folder), load(folder, resolution=16), load(tmp_path / "a.zip"):
        assert dataset.info.difference_from(saved) == (3, 0, 0, True)
    with pytest.raises(OtherDataError, match="3 images, of which 1 are among these 3"):
        load(write(folder, {"cat/b.png": shade(8), "dog/c.png": shade(9)})).info.check_resume(saved)
    assert load(folder, write_cache=False).info.difference_from(saved) is None


@pytest.mark.parametrize(
    ("start", "end", "is_other"),
    [(0, 50_003, False), (5_000, 55_000, False), (35_000, 85_000, True), (50_000, 50_100, True), (0, 200_000, True)],
)
def test_the_overlap_of_large_sets_is_estimated(start, end, is_other):
    hashes = np.random.default_rng(0).integers(0, 2**64, 200_000, np.uint64)
    found = difference(sketch_of(hashes[:50_000]), 50_000, sketch_of(hashes[start:end]), end - start)
    assert found.kept == pytest.approx(50_000 - start, rel=0.2) and found.is_other_data == is_other


def test_another_set_of_classes_is_refused(saved, folder):
    (folder / "dog").rename(folder / "fox")
    with pytest.raises(InputError, match=r"New: fox\. Gone: dog\."):
        load(folder).info.check_resume(saved)


def test_the_fingerprint_that_checkpoints_hold_never_changes():
    assert load("fashion-mnist-2k").info.fingerprint == "6e778c15ef953481896d56e17d41210c"
