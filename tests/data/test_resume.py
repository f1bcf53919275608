"""What happens when a run meets its data again."""

import json
import shutil

import pytest

from stylegan.data import DatasetInfo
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
        (lambda folder: write(folder, {"dog/d.png": shade(4)}), "added (3 then, 4 now)"),
        (lambda folder: (folder / "cat/a.png").unlink(), "removed (3 then, 2 now)"),
        (lambda folder: write(folder, {"cat/a.png": shade(9)}), "have changed"),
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


def test_another_set_of_classes_is_refused(saved, folder):
    (folder / "dog").rename(folder / "fox")
    with pytest.raises(InputError, match=r"New: fox\. Gone: dog\."):
        load(folder).info.check_resume(saved)


def test_the_fingerprint_that_checkpoints_hold_never_changes():
    assert load("fashion-mnist-2k").info.fingerprint == "6e778c15ef953481896d56e17d41210c"
