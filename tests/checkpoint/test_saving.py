"""When saves happen, and what becomes of one that fails."""

import contextlib
import resource
import subprocess

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from stylegan import parallel
from stylegan.checkpoint import Checkpointer, NonFiniteError, StorageError, read_checkpoint
from stylegan.errors import InputError

BIG = {"weights": np.ones(2**22, np.float32)}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@contextlib.contextmanager
def no_room():
    """Have the kernel fail any write that takes a file past 8 MB, half of BIG."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def steps_saved(checkpointer, steps, after_each=lambda: None):
    saved = []
    for step in steps:
        after_each()
        if checkpointer.due(step):
            checkpointer.save(step)
            saved.append(step)
    return saved


def test_saves_are_due_at_multiples_of_either_period(tmp_path):
    with Checkpointer(tmp_path, every_steps=4, keep_period=10) as checkpointer:
        assert steps_saved(checkpointer, range(13)) == [4, 8, 10, 12]
    with Checkpointer(tmp_path, every_steps=4) as checkpointer:
        checkpointer.restore()
        assert steps_saved(checkpointer, range(12, 25, 3)) == [18, 21, 24]


def test_saves_are_due_by_the_clock(tmp_path):
    clock = Clock()

    def take_25_seconds():
        clock.now += 25

    with Checkpointer(tmp_path, every_minutes=1, clock=clock) as checkpointer:
        assert steps_saved(checkpointer, range(1, 10), take_25_seconds) == [3, 6, 9]


def test_a_named_save_does_not_stand_in_for_a_periodic_one(tmp_path):
    with Checkpointer(tmp_path, every_steps=5) as checkpointer:
        checkpointer.save(5, name="best")
        assert checkpointer.due(5)


def test_state_may_be_overwritten_as_soon_as_save_returns(tmp_path):
    step = parallel.on_devices(lambda x: x + 1, donate=(0,))
    on_device, on_host, history = parallel.replicate(jnp.zeros(2**20)), np.zeros(2**20), [0]
    with Checkpointer(tmp_path, replicated=True, keep=None) as checkpointer:
        for number in range(3):
            checkpointer.save(number, {"on_device": on_device, "on_host": on_host, "history": history})
            donated, on_device = on_device, step(on_device)
            on_host += 1
            history.append(number + 1)
        with pytest.raises(InputError, match="state: it was donated"):
            checkpointer.save(3, {"state": donated})

    for number in range(3):
        saved = read_checkpoint(tmp_path / f"ckpt_{number}.pickle")
        assert (saved["on_device"] == number).all()
        assert (saved["on_host"] == number).all()
        assert saved["history"] == list(range(number + 1))


def test_only_process_zero_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    with Checkpointer(tmp_path / "run", every_steps=2) as checkpointer:
        assert steps_saved(checkpointer, range(5)) == [2, 4]
        checkpointer.start_over()
    assert list(tmp_path.iterdir()) == []


def test_a_failed_periodic_save_warns_and_is_soon_due_again(tmp_path, fill, listing, caplog):
    fill(tmp_path, 1)
    clock = Clock()
    with Checkpointer(tmp_path, keep=1, every_steps=100, background=False, clock=clock) as checkpointer:
        with no_room():
            checkpointer.save(100, BIG)
        assert "File too large" in caplog.text
        assert listing(tmp_path) == ["ckpt_1.pickle"]

        assert not checkpointer.due(101)
        clock.now += 30
        assert checkpointer.due(102)
        checkpointer.save(102, BIG)
        clock.now += 30
        assert not checkpointer.due(103)
    assert listing(tmp_path) == ["ckpt_102.pickle"]


@pytest.mark.parametrize("background", [True, False])
def test_the_third_failure_in_a_row_is_raised(tmp_path, background):
    with no_room(), Checkpointer(tmp_path, background=background) as checkpointer:
        for step, entries in enumerate([BIG, BIG, {}, BIG, BIG]):
            checkpointer.save(step, entries)
        with pytest.raises(StorageError, match="3 failures in a row"):
            checkpointer.save(5, BIG)
            checkpointer.save(6, BIG)
    assert read_checkpoint(tmp_path)["step"] == 2


def test_a_required_save_raises_and_spares_the_file_it_would_replace(tmp_path, fill, listing):
    fill(tmp_path, 1)
    with no_room(), Checkpointer(tmp_path) as checkpointer, pytest.raises(StorageError, match="File too large"):
        checkpointer.save(1, BIG, required=True)
    assert listing(tmp_path) == ["ckpt_1.pickle"]
    assert read_checkpoint(tmp_path)["weights"].shape == (5000,)


def test_a_last_save_that_failed_is_raised_on_leaving(tmp_path):
    with no_room(), pytest.raises(StorageError, match="ckpt_1"), Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, BIG)


def test_a_failed_save_does_not_hide_the_callers_own_error(tmp_path, caplog):
    with pytest.raises(ZeroDivisionError), Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, {"x": np.array(np.nan)})
        raise ZeroDivisionError
    assert "NaN" in caplog.text


def test_a_program_that_never_waits_still_saves_and_hears_of_failure(tmp_path, python):
    process = python(
        """
        import sys, numpy as np
        from stylegan.checkpoint import Checkpointer
        Checkpointer(sys.argv[1] + "/good").save(1, {"x": np.ones(10**7)})
        Checkpointer(sys.argv[1] + "/bad").save(1, {"x": np.array(np.nan)})
        """,
        tmp_path,
    )
    assert "NaN or infinity in x" in process.communicate(timeout=120)[1]
    assert read_checkpoint(tmp_path / "good")["x"].sum() == 10**7


def test_a_really_full_disk_and_a_read_only_one(tmp_path, run_python):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    try:
        subprocess.run([*private_mounts, "mount", "-t", "tmpfs", "none", tmp_path], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine lets no process mount a tmpfs of its own")

    output = run_python(
        """
        import os, subprocess, sys, numpy as np
        from stylegan.checkpoint import Checkpointer, StorageError, read_checkpoint
        disk = sys.argv[1]

        def save(step):
            try:
                with Checkpointer(disk, keep=1) as checkpointer:
                    checkpointer.save(step, {"x": np.ones(600_000, np.uint8)}, required=True)
            except StorageError as error:
                print(error)

        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
        save(1)
        save(2)
        subprocess.run(["mount", "-o", "remount,ro,bind", disk], check=True)
        save(3)
        print([name for name in os.listdir(disk) if "pickle" in name], read_checkpoint(disk)["step"])
        """,
        tmp_path,
        wrapper=private_mounts,
    )
    full, read_only, survivors = output.splitlines()
    assert "ckpt_2.pickle: No space left on device" in full
    assert "Read-only file system" in read_only
    assert survivors == "['ckpt_1.pickle'] 1"


@pytest.mark.parametrize(
    "bad",
    [
        np.array([1, np.nan], np.float32),
        np.append(np.ones(2**19), -np.inf),
        np.array(np.inf, ml_dtypes.bfloat16),
        np.array([complex(0, np.nan)]),
        float("nan"),
    ],
    ids=["nan", "last element", "bfloat16", "complex", "Python float"],
)
def test_non_finite_state_is_never_saved_over_good_state(tmp_path, fill, listing, bad):
    fill(tmp_path, 1)
    with Checkpointer(tmp_path, keep=1) as checkpointer:
        for step in (1, 2):
            with pytest.raises(NonFiniteError, match="in state/layers/1"):
                checkpointer.save(step, {"state": {"layers": [np.ones(2), bad]}}, required=True)
    assert listing(tmp_path) == ["ckpt_1.pickle"]
    assert "weights" in read_checkpoint(tmp_path)


@pytest.mark.parametrize("next_call", ["due", "save", "wait", "close"])
def test_a_background_refusal_surfaces_at_the_next_call(tmp_path, listing, next_call):
    checkpointer = Checkpointer(tmp_path)
    checkpointer.save(1, {"x": np.array(np.nan)})
    with pytest.raises(NonFiniteError):
        while next_call == "due":  # `due` never blocks, so it hears only once the writer has finished.
            checkpointer.due(2)
        getattr(checkpointer, next_call)(*([2] if next_call == "save" else []))
    checkpointer.close()
    assert listing(tmp_path) == []


def test_infinity_that_is_meant_can_be_saved(tmp_path):
    entries = {"best": float("inf"), "model": {"mask": np.array([0, -np.inf])}}
    with Checkpointer(tmp_path, allow_nonfinite=["*/mask"]) as checkpointer:
        checkpointer.save(1, entries, meta={"loss": float("nan")})
    np.testing.assert_equal(read_checkpoint(tmp_path, only=list(entries)), entries)
