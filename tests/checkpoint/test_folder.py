"""A folder of checkpoints: order, rotation, damage and going back."""

import errno
import os
import shutil
import threading
from pathlib import Path

import filelock
import numpy as np
import pytest

from stylegan.checkpoint import Checkpointer, DamagedCheckpointError, get_latest_checkpoint, read_checkpoint
from stylegan.errors import InputError
from stylegan.io import locks


def files(*labels):
    return sorted(f"ckpt_{label}.pickle" for label in labels)


def restored_step(folder, source=None):
    with Checkpointer(folder) as checkpointer:
        return checkpointer.restore(source).step


@pytest.fixture(params=["cut in half", "empty", "one byte", "zeroed"])
def damage(request, flip):
    return {
        "cut in half": lambda path: os.truncate(path, Path(path).stat().st_size // 2),
        "empty": lambda path: os.truncate(path, 0),
        "one byte": flip,
        "zeroed": lambda path: Path(path).write_bytes(bytes(100)),
    }[request.param]


def test_an_unused_folder_restores_nothing_and_is_not_made(tmp_path, caplog):
    caplog.set_level("INFO")
    checkpointer = Checkpointer(tmp_path / "new")
    assert checkpointer.peek() is None
    assert checkpointer.restore() is None
    assert get_latest_checkpoint(tmp_path / "new") is None
    assert "no checkpoint" in caplog.text
    assert list(tmp_path.iterdir()) == []


def test_the_newest_two_by_step_stay(tmp_path, fill, listing):
    fill(tmp_path, 8, 9, 10, 100, keep=2)
    assert listing(tmp_path) == files(10, 100)


def test_a_milestone_outlasts_a_writer_that_has_no_keep_period(tmp_path, fill, listing):
    fill(tmp_path, 3, 4, 5, keep=1, keep_period=3)
    fill(tmp_path, 6, 7, keep=1)
    assert listing(tmp_path) == ["ckpt_3.pickle", "ckpt_7.pickle"]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, 524])
def test_a_file_system_without_locks_costs_a_warning(tmp_path, fill, listing, monkeypatch, caplog, number):
    def no_locks(*_):
        raise OSError(number, "No locks")

    monkeypatch.setattr("fcntl.flock", no_locks)
    fill(tmp_path, 1)
    assert listing(tmp_path) == ["ckpt_1.pickle"] and "has no locks" in caplog.text


def test_a_dead_machines_lock_is_named_and_waited_for(tmp_path, fill, listing, monkeypatch, caplog):
    caplog.set_level("INFO")
    lease = filelock.FileLock(tmp_path / ".ckpt.lock", thread_local=False)
    lease.acquire()
    (tmp_path / ".ckpt.lock").write_text("process 7 on node-2")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="held by process 7 on node-2") as refusal:
        patch.setattr(locks, "SECONDS_FOR_ANOTHER_HOST", 0.01)
        fill(tmp_path, 1)
    assert refusal.value.exit_status == 75
    threading.Timer(0.2, lease.release).start()
    fill(tmp_path, 1)
    assert listing(tmp_path) == files(1) and "Waiting up to 180 s for process 7 on node-2" in caplog.text


def test_multiples_of_keep_period_stay_for_good(tmp_path, fill, listing):
    fill(tmp_path, *range(1, 9), keep=2, keep_period=3)
    assert listing(tmp_path) == files(3, 6, 7, 8)


def test_rotation_touches_only_our_own_files(tmp_path, fill, listing):
    others = ["notes.txt", "ckpt_1.pickle.bak", "ckpt_01.pickle", "ckpt_1 copy.pickle", "other_1.pickle", "x.tmp"]
    for name in others:
        (tmp_path / name).write_text("mine")
    fill(tmp_path, 900, prefix="ckpt_ema")
    fill(tmp_path, 1, 2, 3, keep=1)
    assert listing(tmp_path) == sorted([*others, "ckpt_ema_900.pickle", *files(3)])
    assert restored_step(tmp_path) == 3


def test_a_copied_folder_resumes_by_step_not_by_date(tmp_path, fill, monkeypatch):
    paths = fill(tmp_path / "old", 9, 10)
    (tmp_path / "run [1]").mkdir()
    for path in reversed(paths):
        shutil.copy(path, tmp_path / "run [1]")
    monkeypatch.chdir(tmp_path)
    assert restored_step("run [1]") == 10


def test_a_named_checkpoint_is_one_file_and_counts_by_its_step(tmp_path, listing):
    with Checkpointer(tmp_path, keep=1) as checkpointer:
        for step, name in [(1, "best"), (2, None), (3, "best"), (4, None), (5, "final")]:
            checkpointer.save(step, name=name)
    assert listing(tmp_path) == files(4, "best", "final")
    assert [restored_step(tmp_path, source) for source in (None, "best", 3, 4)] == [5, 3, 3, 4]
    with pytest.raises(InputError, match=r"no checkpoint of step 2\. It has steps 3, 4, 5"):
        restored_step(tmp_path, 2)


def test_a_damaged_newest_is_named_set_aside_and_not_counted(tmp_path, fill, listing, damage, caplog):
    newest = Path(fill(tmp_path, 1, 2)[-1])
    damage(newest)
    remains = newest.read_bytes()

    with Checkpointer(tmp_path, keep=2) as checkpointer:
        assert checkpointer.peek(only=["step"]) == {"step": 1}
        assert newest.exists()
        assert (checkpointer.restore().extras["weights"] == 1).all()
        checkpointer.save(3)

    assert str(newest) in caplog.text
    assert listing(tmp_path) == sorted([*files(1, 3), "ckpt_2.pickle.damaged"])
    assert (tmp_path / "ckpt_2.pickle.damaged").read_bytes() == remains


def test_damage_does_not_count_even_if_nothing_was_restored(tmp_path, fill, listing, damage):
    damage(fill(tmp_path, 1, 2, 3)[1])
    fill(tmp_path, 4, keep=3)
    assert listing(tmp_path) == sorted([*files(1, 3, 4), "ckpt_2.pickle.damaged"])


def test_a_step_damaged_twice_is_kept_twice(tmp_path, fill, flip, listing):
    fill(tmp_path, 1)
    for _ in range(2):
        flip(fill(tmp_path, 2)[0])
        assert restored_step(tmp_path) == 1
    assert listing(tmp_path) == [*files(1), "ckpt_2.pickle.damaged", "ckpt_2.pickle.damaged-2"]


def test_a_damaged_named_checkpoint_is_set_aside_too(tmp_path, fill, listing):
    fill(tmp_path, 1)
    (tmp_path / "ckpt_final.pickle").touch()
    assert restored_step(tmp_path) == 1
    assert listing(tmp_path) == [*files(1), "ckpt_final.pickle.damaged"]


def test_a_file_renamed_to_another_step_is_not_believed(tmp_path, fill, caplog):
    first, _ = fill(tmp_path, 1, 2)
    shutil.copy(first, tmp_path / "ckpt_3.pickle")
    assert restored_step(tmp_path) == 2
    assert "misnamed: it holds step 1" in caplog.text


def test_readers_pass_over_damage_and_change_nothing(tmp_path, fill, listing, damage, caplog):
    good, bad = fill(tmp_path, 1, 2)
    damage(bad)
    assert get_latest_checkpoint(tmp_path) == good
    assert read_checkpoint(tmp_path)["step"] == 1
    assert caplog.text.count(bad) == 2
    assert listing(tmp_path) == files(1, 2)


def test_with_no_good_checkpoint_every_try_is_an_error(tmp_path, fill, damage):
    for path in fill(tmp_path, 1, 2):
        damage(path)
    for _ in range(2):
        for attempt in (restored_step, get_latest_checkpoint, read_checkpoint, lambda at: Checkpointer(at).peek()):
            with pytest.raises(DamagedCheckpointError, match=r"(?s)No checkpoint .* is good.*ckpt_2.*ckpt_1"):
                attempt(tmp_path)
        with pytest.raises(InputError, match="already holds step 2"):
            fill(tmp_path, 0)


def test_a_folder_with_only_set_aside_files_is_not_new(tmp_path, fill, flip):
    good, bad = fill(tmp_path, 1, 2)
    flip(bad)
    restored_step(tmp_path)
    Path(good).unlink()
    with Checkpointer(tmp_path) as checkpointer:
        with pytest.raises(DamagedCheckpointError, match="set aside"):
            checkpointer.restore()
        checkpointer.start_over()
        assert checkpointer.restore() is None


def test_an_earlier_step_is_refused_until_asked_for(tmp_path, fill, listing):
    fill(tmp_path, 10, 20, 30)
    with Checkpointer(tmp_path, keep=3) as checkpointer:
        with pytest.raises(InputError, match=r"already holds step 30.*rewind"):
            checkpointer.save(15)
        checkpointer.restore(10, only=["ema"])
        checkpointer.save(30, name="best")

        assert checkpointer.restore(10).step == 10
        for step in (15, 30, 40):
            with pytest.raises(InputError, match="after restoring step 10"):
                checkpointer.save(step)
        with pytest.raises(InputError, match="no checkpoint of step 11"):
            checkpointer.rewind(11)

        checkpointer.rewind(10)
        assert checkpointer.restore().step == 10
        checkpointer.save(15)
    assert listing(tmp_path) == [*files(10, 15), "superseded-1"]
    assert listing(tmp_path / "superseded-1") == files(20, 30, "best")


def test_rewinding_to_a_damaged_step_changes_nothing(tmp_path, fill, flip, listing):
    flip(fill(tmp_path, 1, 2)[0])
    with Checkpointer(tmp_path) as checkpointer, pytest.raises(DamagedCheckpointError):
        checkpointer.rewind(1)
    assert listing(tmp_path) == files(1, 2)


def test_starting_over_destroys_nothing(tmp_path, fill):
    for run, step in enumerate([50, 5], start=1):
        fill(tmp_path, step)
        with Checkpointer(tmp_path) as checkpointer:
            checkpointer.start_over()
            assert checkpointer.peek() is None
        np.testing.assert_array_equal(read_checkpoint(tmp_path / f"superseded-{run}")["weights"], step)


@pytest.mark.parametrize("moves_before_the_cut", [0, 1, 2])
def test_a_rewind_that_is_cut_off_resumes_as_if_never_asked(tmp_path, fill, monkeypatch, moves_before_the_cut):
    fill(tmp_path, 1, 2, 3, 4)
    rename, moves = Path.rename, []

    def rename_until_the_cut(path, target):
        if len(moves) == moves_before_the_cut:
            raise KeyboardInterrupt
        moves.append(rename(path, target))

    monkeypatch.setattr(Path, "rename", rename_until_the_cut)
    with pytest.raises(KeyboardInterrupt), Checkpointer(tmp_path) as checkpointer:
        checkpointer.rewind(1)
    assert restored_step(tmp_path) == 4


@pytest.mark.parametrize(
    "setting", [{"keep": 0}, {"keep": 1.5}, {"keep_period": -1}, {"every_minutes": 0}, {"prefix": "a/b"}], ids=str
)
def test_a_bad_setting_is_named(tmp_path, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Checkpointer(tmp_path, **setting)


@pytest.mark.parametrize("arguments", [{"step": -1}, {"step": 1.5}, {"step": 1, "name": "../up"}], ids=str)
def test_a_bad_step_or_name_is_refused(tmp_path, arguments):
    with pytest.raises(InputError, match="must be"):
        Checkpointer(tmp_path / "new").save(**arguments)
    assert list(tmp_path.iterdir()) == []
