"""Several real processes on loopback train as one, stop as one, and hand over to any number of devices."""

import contextlib
import shutil
import socket
import sys

import numpy as np
import psutil
import pytest

import stylegan
from stylegan import parallel
from stylegan.checkpoint import Checkpointer, read_checkpoint
from tests.tiny import Workplace, leaves


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def cluster_flags(port, rank):
    return "--distributed.coordinator", f"127.0.0.1:{port}", "--distributed.processes", 2, "--distributed.rank", rank


@contextlib.contextmanager
def two_hosts(place, *flags, of_second=()):
    """One device each. The second has a run folder of its own, which it must neither need nor make."""
    port, env = free_port(), {"JAX_NUM_CPU_DEVICES": "1"}
    with (
        place.training(*cluster_flags(port, 0), *flags, env=env) as first,
        place.training(*cluster_flags(port, 1), *flags, "--run_dir", "unused", *of_second, env=env) as second,
    ):
        yield first, second
    assert not (place.path / "unused").exists()


def finish(hosts):
    statuses, printed = zip(*(host.finish() for host in hosts), strict=True)
    return list(statuses), printed


@pytest.fixture(scope="module")
def on_two_hosts(tmp_path_factory, finished):
    """The finished run again from step 14, which takes it through every phase. It saves at 16 and 20."""
    place = Workplace(tmp_path_factory.mktemp("two hosts"))
    shutil.copytree(finished.run, place.run)
    place.checkpoint(20).unlink()
    with two_hosts(place, "--checkpoint.every_steps", 16) as hosts:
        statuses, printed = finish(hosts)
    assert statuses == [0, 0] and "Resuming from step 14" in printed[0] and "on 2 hosts" in printed[0], printed
    return place


@pytest.mark.slow
def test_a_default_run_opens_no_socket(fake_resumable):
    with fake_resumable.training("--train.steps", 10**7) as trainer:
        trainer.wait_until(lambda: len(fake_resumable.rows()) > 22)
        assert psutil.Process(trainer.pid).net_connections("inet") == []


def test_replicas_that_have_drifted_apart_are_not_saved(tmp_path):
    equal = parallel.replicate(np.ones(3, np.float32))
    apart = parallel.on_devices(lambda x, nudge: x + nudge)(equal, np.float32([0, 2**-23]))
    with Checkpointer(tmp_path, replicated=True) as checkpointer:
        checkpointer.save(1, {"state": {"a": equal, "b": equal}})
        with pytest.raises(stylegan.StyleGANError, match="replicas of state/b have drifted apart"):
            checkpointer.save(2, {"state": {"a": equal, "b": apart}})
    assert [path.name for path in tmp_path.glob("*.pickle")] == ["ckpt_1.pickle"]


def test_hosts_with_different_configs_are_refused(fake_workplace):
    with two_hosts(fake_workplace, of_second=("--train.lr", 0.1)) as hosts:
        statuses, printed = finish(hosts)
    assert statuses == [2, 2] and all("train.lr: null on host 0, 0.1 on host 1" in text for text in printed)
    assert not fake_workplace.run.exists()


@pytest.mark.slow
@pytest.mark.parametrize(("path", "message"), [("other", "must have the same data"), ("nowhere", "no data at nowhere")])
def test_a_host_with_other_data_or_none_ends_all_with_the_cause(fake_workplace, path, message):
    shutil.copytree(fake_workplace.path / "images", fake_workplace.path / "other")
    shutil.copy(fake_workplace.path / "other/rose/01.png", fake_workplace.path / "other/rose/03.png")
    with two_hosts(fake_workplace, of_second=("--data.path", path)) as hosts:
        statuses, printed = finish(hosts)
    assert statuses == [2, 2] and all(message in text for text in printed)
    assert not fake_workplace.run.exists()


@pytest.mark.slow
def test_a_host_that_never_arrives_is_not_waited_for_for_ever(workplace):
    timeout = "--distributed.timeout_seconds", 5
    with (
        workplace.training(*cluster_flags(free_port(), 0), *timeout) as without_second,
        workplace.training(*cluster_flags(free_port(), 1), *timeout) as without_first,
    ):
        statuses, printed = finish([without_second, without_first])
    assert statuses == [1, 1] and all("Not every host arrived at 127.0.0.1" in text for text in printed)


def test_a_port_in_use_is_named(workplace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        status, printed = workplace.train(*cluster_flags(server.getsockname()[1], 0))
    assert status == 2 and "Address already in use" in printed


@pytest.mark.slow
def test_a_signal_while_the_hosts_start_stops_both(fake_workplace):
    with two_hosts(fake_workplace) as hosts:
        hosts[1].read_until("Compiling for")
        hosts[1].terminate()
        statuses, printed = finish(hosts)
    assert statuses == [75, 75] and "Host 1 has left. Stopped by SIGTERM" in printed[0]


SIGNAL_IN_A_LINE = """
import io, signal, sys
from stylegan.console import console
from stylegan.parallel import cluster
from stylegan.training.preemption import Preemption

class Interrupted(io.RawIOBase):
    writable = lambda self: True
    write = lambda self, text: signal.raise_signal(signal.SIGTERM)

with Preemption(owns_process=True) as preemption:
    preemption.leave_with, sys.stderr = cluster.leave, io.TextIOWrapper(io.BufferedWriter(Interrupted()))
    console.print("Compiling")
"""


@pytest.mark.slow
def test_a_host_that_is_signalled_in_the_middle_of_a_line_says_why_it_leaves(workplace):
    status, printed = workplace.train(wrapper=(sys.executable, "-c", SIGNAL_IN_A_LINE))
    assert status == 75 and printed.startswith("Stopped by SIGTERM before training began.")


@pytest.mark.slow
def test_two_hosts_resume_a_run_of_two_devices_bit_for_bit(on_two_hosts, finished):
    """A sum of two terms is the same in either order."""
    assert leaves(on_two_hosts.checkpoint(20)) == leaves(finished.checkpoint(20))
    assert on_two_hosts.rows() == finished.rows()


@pytest.mark.slow
def test_a_signal_to_one_host_and_a_kill_of_either_leave_the_bits_as_they_were(fake_workplace):
    endless = "--train.steps", 10**7
    with two_hosts(fake_workplace, *endless) as hosts:
        hosts[0].wait_until(lambda: len(fake_workplace.rows()) > 0)
        for host in hosts:
            assert {link.laddr.ip.removeprefix("::ffff:") for link in psutil.Process(host.pid).net_connections()} == {
                "127.0.0.1"
            }
        hosts[1].terminate()
        statuses, printed = finish(hosts)
    step = fake_workplace.rows()[-1]["step"]
    assert statuses == [75, 75] and fake_workplace.steps_saved() == [step]
    assert all("Stopped by SIGTERM on host 1" in text and f"ckpt_{step}.pickle" in text for text in printed)

    for killed in (1, 0):
        goal = fake_workplace.steps_saved()[-1] + 3
        with two_hosts(fake_workplace, *endless, "--checkpoint.every_steps", 2) as hosts:
            hosts[0].wait_until(lambda goal=goal: len(fake_workplace.rows()) > goal)
            hosts[killed].kill()
            status, text = hosts[1 - killed].finish()
        assert status != 0 and ("Another host has died" in text or "another task died" in text), text

    end = fake_workplace.steps_saved()[-1] + 3
    with two_hosts(fake_workplace, "--train.steps", end) as hosts:
        assert finish(hosts)[0] == [0, 0]
    (never_stopped := Workplace(fake_workplace.path / "on one host", fake=True)).train_here({"train.steps": end})
    assert leaves(fake_workplace.checkpoint(end)) == leaves(never_stopped.checkpoint(end))
    assert fake_workplace.rows() == never_stopped.rows()


@pytest.mark.slow
def test_a_run_moves_from_two_hosts_to_four_devices(on_two_hosts, tmp_path):
    """Four devices hold half a group each."""
    moved = Workplace(tmp_path, devices=4)
    moved.checkpoint(16).parent.mkdir(parents=True)
    shutil.copy(on_two_hosts.checkpoint(16), moved.checkpoint(16))
    status, printed = moved.train()
    assert status == 0 and "on 2 hosts in float32" in printed
    for row, other in zip(moved.rows(), on_two_hosts.rows()[16:], strict=True):
        assert row == pytest.approx(other, rel=1e-3, abs=1e-5)


@pytest.mark.slow
def test_two_hosts_go_on_from_the_state_and_the_place_in_the_data_of_four_devices(fake_finished, tmp_path):
    """The fake step sums whole numbers, so it rounds alike on any devices."""
    moved = Workplace(tmp_path, devices=4, fake=True)
    assert moved.train("--train.steps", 7)[0] == 0
    with two_hosts(moved) as hosts:
        statuses, printed = finish(hosts)
    assert statuses == [0, 0] and "Resuming from step 7" in printed[0]
    assert leaves(moved.checkpoint(20)) == leaves(fake_finished.checkpoint(20))
    assert moved.rows() == fake_finished.rows()


@pytest.mark.slow
def test_two_hosts_fine_tune_from_one_hosts_file_and_share_timed_saves_and_scores(fake_workplace, fake_finished):
    flags = "--init.source", fake_finished.run, "--train.ema_rampup", 0.05, "--train.steps", 4, "--checkpoint.keep", 9
    flags += "--eval.every_steps", 4, "--eval.features", "dinov2-small", "--eval.samples", 5
    with two_hosts(
        fake_workplace, *flags, "--checkpoint.every_minutes", 1e-9, of_second=("--init.source", "gone")
    ) as hosts:
        statuses, printed = finish(hosts)
    assert statuses == [0, 0] and fake_workplace.steps_saved()[0] == 1, printed
    best = read_checkpoint(fake_workplace.checkpoint("best"))["evaluation"]["best"]
    assert best["score"] == fake_workplace.rows()[-1]["fid/dinov2-small/5"]


DRIFT = """
import sys, numpy
from stylegan import parallel
from stylegan.checkpoint import check_replicas
from stylegan.config.schema import DistributedConfig
from stylegan.parallel import cluster
_, address, _, processes, _, rank = sys.argv[-6:]
with cluster.joined(DistributedConfig(coordinator=address, processes=processes, rank=rank)):
    own = parallel.replicate(numpy.float32([1, int(rank)]))
    check_replicas({"sent": parallel.from_first_host(own + 0), "own": own}, 7, between_hosts=True)
"""


@pytest.mark.slow
def test_replicas_that_differ_between_hosts_end_both(workplace):
    port, options = free_port(), {"wrapper": (sys.executable, "-c", DRIFT), "env": {"JAX_NUM_CPU_DEVICES": "1"}}
    with (
        workplace.training(*cluster_flags(port, 0), **options) as first,
        workplace.training(*cluster_flags(port, 1), **options) as second,
    ):
        statuses, printed = finish([first, second])
    assert statuses == [1, 1] and all("the replicas of own have drifted apart" in text for text in printed)


def test_a_resume_on_devices_that_do_not_divide_the_batch_names_what_would(fake_resumable):
    fake_resumable.devices = 3
    status, printed = fake_resumable.train("--train.steps", 21)
    assert status == 2 and "Use a batch of 12, or 1, 2, 4 or 8 devices" in printed
