"""Writers and readers in real processes: kills, the lock, rotation, and numbers of devices."""

import contextlib
import random
import signal
import sys
import time

import jax
import numpy as np
import pytest

from stylegan.checkpoint import Checkpointer, read_checkpoint
from stylegan.errors import InputError
from tests.forking import Forked
from tests.tiny import environment


@pytest.fixture
def start_writer(tmp_path):
    command = [sys.executable, "-m", "tests.checkpoint.endless_writer", str(tmp_path)]
    with contextlib.ExitStack() as writers:
        yield lambda size: writers.enter_context(Forked([*command, str(size)], tmp_path, environment(1)))


def stop_in_the_middle_of_a_save(writer, folder):
    while True:
        writer.send_signal(signal.SIGSTOP)
        time.sleep(0.02)
        if list(folder.glob(".*.partial")):
            return
        writer.send_signal(signal.SIGCONT)
        time.sleep(0.003)
        assert writer.poll() is None


def assert_resumes(folder, last_confirmed):
    with Checkpointer(folder) as checkpointer:
        assert not list(folder.glob(".*.partial"))
        restored = checkpointer.restore()
    assert restored.step >= last_confirmed
    assert (restored.extras["weights"] == restored.step).all()
    assert not list(folder.glob("*.damaged"))


def test_a_live_writer_locks_others_out_and_a_killed_one_leaves_a_folder_that_resumes(tmp_path, start_writer):
    writer = start_writer(2**21)
    confirmed = int(writer.stdout.readline())
    stop_in_the_middle_of_a_save(writer, tmp_path)

    with pytest.raises(InputError, match="Another run is writing"), Checkpointer(tmp_path):
        pass
    with pytest.raises(InputError, match="Another run is writing"):
        Checkpointer(tmp_path).save(10**6)

    writer.kill()
    writer.wait()
    assert read_checkpoint(tmp_path)["step"] >= confirmed
    assert list(tmp_path.glob(".*.partial"))
    assert_resumes(tmp_path, confirmed)


@pytest.mark.slow
def test_kills_at_random_moments_lose_no_confirmed_save(tmp_path, start_writer):
    moments = random.Random(0)
    for _ in range(10):
        writer = start_writer(2**20)
        confirmed = [writer.stdout.readline()]
        time.sleep(moments.uniform(0, 0.1))
        writer.kill()
        confirmed += writer.stdout.read().split()
        writer.wait()
        assert_resumes(tmp_path, int(confirmed[-1]))


def test_a_reader_always_finds_a_checkpoint_while_a_writer_rotates(tmp_path, start_writer, caplog):
    writer = start_writer(100)
    writer.stdout.readline()
    steps = set()
    while len(steps) < 150:
        assert writer.poll() is None
        saved = read_checkpoint(tmp_path)
        np.testing.assert_array_equal(saved["weights"], saved["step"])
        steps.add(saved["step"])
    assert not caplog.records


def test_reading_starts_no_backend_and_imports_nothing_heavy(tmp_path, run_python):
    with Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, {"key": jax.random.key(3), "weights": np.ones(2)})
    output = run_python(
        """
        import sys, jax
        from stylegan.checkpoint import Checkpointer, read_checkpoint
        print(read_checkpoint(sys.argv[1])["key"], Checkpointer(sys.argv[1]).peek()["step"])
        jax.config.update("jax_num_cpu_devices", 3)
        print(jax.device_count(), {"flax", "fsspec", "s3fs"} & set(sys.modules))
        """,
        tmp_path,
    )
    assert output.splitlines() == ["[0 3] 1", "3 set()"]


def test_only_a_real_device_axis_is_dropped_on_two_devices(tmp_path, run_python):
    output = run_python(
        """
        import sys, jax, jax.numpy as jnp, numpy as np
        from stylegan import parallel
        from stylegan.checkpoint import load_checkpoint, save_checkpoint
        weights = parallel.on_devices(lambda x: x + 1)(parallel.replicate(jnp.zeros((2, 3))))
        key, step = parallel.replicate((jax.random.key(4), 5))
        path = save_checkpoint(
            sys.argv[1], weights, jnp.ones((2, 3)), np.ones((2, 3)), {}, step, np.ones((2, 4)), pl_mean=0.5, key=key
        )
        loaded = load_checkpoint(path, template={"state_G": weights, "key": key})
        print(loaded["state_G"].shape, loaded["key"].shape, parallel.has_device_axis(loaded["key"]), loaded["step"])
        """,
        tmp_path,
        JAX_NUM_CPU_DEVICES="2",
    )
    assert output.strip() == "(2, 2, 3) (2,) True 5"
    saved = read_checkpoint(tmp_path)
    assert [saved[name].shape for name in ("state_G", "state_D", "params_ema_G", "key")] == [(2, 3)] * 3 + [(2,)]
