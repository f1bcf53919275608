"""A trainer meets signals, kills, damage, a full disk and a second trainer, and loses no work."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import yaml

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.locations import cache_dir
from tests.tiny import CONFIG, REPOSITORY, environment, leaves, limiting_files, slow

ENDLESS = "--train.steps", 10**7


@pytest.mark.parametrize(
    ("name", "expected_status"), [("SIGTERM", 75), slow("SIGINT", 130), slow("SIGUSR1", 75), slow("SIGHUP", 75)]
)
def test_a_signal_finishes_the_step_and_saves_it(fake_resumable, name, expected_status):
    with fake_resumable.training(*ENDLESS) as trainer:
        trainer.wait_until(lambda: len(fake_resumable.rows()) > 22)
        trainer.send_signal(signal.Signals[name])
        status, printed = trainer.finish()
    assert status == expected_status
    assert fake_resumable.steps_saved() == [20, fake_resumable.rows()[-1]["step"]]
    assert "Run the same command to continue" in printed


def test_the_time_limit_stops_a_run_that_then_ends_as_if_never_stopped(fake_workplace, fake_finished):
    with pytest.raises(stylegan.Stopped) as stop:
        fake_workplace.train_here({"train.max_minutes": 1e-6})
    assert stop.value.code == 75 and fake_workplace.steps_saved() == [1]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    fake_workplace.train_here()
    assert leaves(fake_workplace.checkpoint(20)) == leaves(fake_finished.checkpoint(20))


@pytest.mark.parametrize("moment", ["Data:", slow("Compiling for")])
def test_a_signal_before_the_first_step_does_not_wait_for_the_compiler(resumable, tmp_path, moment):
    two_phases = "--train.pl_weight", 0, "--train.r1_gamma", 0
    with resumable.training(*ENDLESS, *two_phases, env={"STYLEGAN_CACHE": str(tmp_path / "cold")}) as trainer:
        trainer.read_until(moment)
        earlier = set(tmp_path.glob("cold/xla/*"))  # The estimate of the run's length compiles a little.
        if moment == "Compiling for":
            # Once the first program is in the cache, the compiler is at work on the second.
            trainer.wait_until(lambda: set(tmp_path.glob("cold/xla/*")) - earlier)
        trainer.terminate()
        status, printed = trainer.finish()
    assert status == 75 and "before training began" in printed
    assert len(set(tmp_path.glob("cold/xla/*")) - earlier) <= 1
    assert resumable.steps_saved() == [14, 20]


@pytest.mark.slow
def test_a_second_ctrl_c_leaves_without_waiting(fake_resumable):
    """The trainer is stuck opening a pipe that nobody reads, so it can never finish its step."""
    with fake_resumable.training(*ENDLESS, "--checkpoint.every_steps", 1) as trainer:
        trainer.wait_until(lambda: len(fake_resumable.rows()) > 22)
        os.mkfifo(fake_resumable.path / "pipe")
        trainer.send_signal(signal.SIGSTOP)
        (fake_resumable.path / "pipe").replace(fake_resumable.run / "metrics.jsonl")
        trainer.send_signal(signal.SIGCONT)
        trainer.wait_until(lambda: is_stuck(trainer))
        trainer.send_signal(signal.SIGINT)
        trainer.read_until("Press Ctrl-C again")
        trainer.send_signal(signal.SIGINT)
        status, printed = trainer.finish()
    assert status == 130 and "without waiting" in printed
    assert all(
        read_checkpoint(fake_resumable.checkpoint(step))["step"] == step for step in fake_resumable.steps_saved()
    )


def is_stuck(process):
    """Whether a process has used no CPU time for a second."""

    def seconds_used():
        return psutil.Process(process.pid).cpu_times().user

    before = seconds_used()
    time.sleep(1)
    return seconds_used() - before < 0.05


@pytest.mark.slow
def test_a_terminal_shows_a_bar_and_the_run_saves_when_it_is_closed(fake_resumable):
    ours, theirs = pty.openpty()
    with fake_resumable.training(
        *ENDLESS, stdout=theirs, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "120"}
    ) as trainer:
        os.close(theirs)
        screen = b""
        while b" left" not in screen:
            screen += os.read(ours, 4096)
        os.close(ours)
        trainer.send_signal(signal.SIGHUP)
        assert trainer.finish()[0] == 75
    assert "━".encode() in screen and b"kimg" in screen and b"img/s" in screen
    assert fake_resumable.steps_saved()[-1] == fake_resumable.rows()[-1]["step"]


def test_a_second_trainer_is_refused_while_sampling_goes_on_and_a_dead_one_blocks_nothing(fake_resumable):
    with fake_resumable.training(*ENDLESS, "--checkpoint.every_steps", 1) as trainer:
        trainer.wait_until(lambda: len(fake_resumable.rows()) > 22)
        with pytest.raises(stylegan.InputError, match="Another trainer is running"):
            fake_resumable.train_here({"train.steps": 10**7})
        assert stylegan.load(fake_resumable.run).images([0]).shape == (1, 8, 8, 3)
        assert trainer.poll() is None

    end = fake_resumable.steps_saved()[-1] + 1
    fake_resumable.train_here({"train.steps": end})
    assert [row["step"] for row in fake_resumable.rows()] == list(range(1, end + 1))


def test_a_checkpoint_cut_in_half_is_set_aside_and_the_one_before_is_used(fake_resumable, fake_finished, caplog):
    half = fake_resumable.checkpoint(20).read_bytes()[:5000]
    fake_resumable.checkpoint(20).write_bytes(half)
    with (fake_resumable.run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 21, "kim')
    fake_resumable.train_here()
    assert "ckpt_20.pickle" in caplog.text and "set aside" in caplog.text
    assert fake_resumable.checkpoint(20).with_suffix(".pickle.damaged").read_bytes() == half
    assert leaves(fake_resumable.checkpoint(20)) == leaves(fake_finished.checkpoint(20))
    assert fake_resumable.rows() == fake_finished.rows()


def test_with_no_good_checkpoint_no_try_starts_over(fake_resumable):
    for path in fake_resumable.run.rglob("ckpt_*.pickle"):
        path.write_bytes(b"")
    for _ in range(2):
        status, printed = fake_resumable.train()
        assert status == 2 and "ckpt_20.pickle" in printed
    assert len(fake_resumable.rows()) == 20


def test_a_full_disk_warns_and_then_ends_the_run_with_the_checkpoints_whole(fake_resumable, fake_finished):
    """No file may grow to the size of a checkpoint."""
    limit = fake_finished.checkpoint(20).stat().st_size // 2
    script = limiting_files(limit) + "import os; os.execv(sys.argv[1], [sys.argv[1], '-B', *sys.argv[2:]])"
    wrapper = sys.executable, "-c", script
    status, printed = fake_resumable.train(*ENDLESS, "--checkpoint.every_steps", 2, wrapper=wrapper)
    assert status == 1
    assert "Will try again" in printed and "File too large" in printed
    assert fake_resumable.checkpoint(20).read_bytes() == fake_finished.checkpoint(20).read_bytes()
    assert fake_resumable.steps_saved() == [14, 20] and not list(fake_resumable.run.rglob("*.partial"))


def test_a_run_folder_that_cannot_be_made_is_named(fake_workplace):
    (fake_workplace.path / "a file").touch()
    with pytest.raises(stylegan.InputError, match="a file"):
        fake_workplace.train_here({"run_dir": "a file/run"})


def test_a_diverged_run_stops_with_advice_and_is_not_saved(resumable):
    wild = {"train.steps": 10**7, "train.lr": 1e30, "checkpoint.keep": 1}
    with pytest.raises(stylegan.StyleGANError, match=r"diverged(?s:.*)go_back_to=20") as failure:
        resumable.train_here(wild | {"checkpoint.every_steps": 1})
    assert failure.value.exit_status == 1 and resumable.steps_saved() == [14, 20]

    # Stopped before it is known to have diverged, it still keeps a good checkpoint to go back to.
    with pytest.raises(stylegan.Stopped):
        resumable.train_here(wild | {"train.max_minutes": 1e-6})
    assert resumable.steps_saved() == [20] and resumable.checkpoint("in-doubt").exists()
    resumable.train_here({"train.steps": 21, "checkpoint.keep": 2}, go_back_to=20)
    assert resumable.steps_saved() == [20, 21] and resumable.rows()[-1]["skipped_updates"] == 0


@pytest.mark.slow
def test_data_that_vanishes_ends_the_run_with_its_last_step_saved(fake_resumable, tmp_path):
    env = {"STYLEGAN_CACHE": str(tmp_path / "cache"), "JAX_COMPILATION_CACHE_DIR": str(cache_dir("xla"))}
    with fake_resumable.training(*ENDLESS, env=env) as trainer:
        trainer.wait_until(lambda: len(fake_resumable.rows()) > 22)
        shutil.rmtree(fake_resumable.path / "images")
        next(tmp_path.glob("cache/images/*.pixels")).write_bytes(b"")
        status, printed = trainer.finish()
    assert status == 1 and "is damaged" in printed and "Saved " in printed, printed
    assert fake_resumable.steps_saved() == [20, fake_resumable.rows()[-1]["step"]]


@pytest.mark.slow
def test_a_run_that_meets_faults_at_random_ends_in_the_same_bits(tmp_path):
    soak = [sys.executable, REPOSITORY / "benchmarks" / "soak.py", "--faults", "5", "--plain", "--dir", tmp_path]
    result = subprocess.run(soak, env=environment(1), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " 0 differ" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("name", "requeues"), [("SIGUSR1", True), ("SIGTERM", False)])
def test_the_slurm_script_in_the_manual_saves_and_requeues_unless_it_is_cancelled(fake_resumable, name, requeues):
    script = re.search(r"```bash\n(.*?)```", (REPOSITORY / "docs" / "checkpoints.md").read_text(), re.DOTALL)[1]
    (fake_resumable.path / "my.yaml").write_text(yaml.safe_dump(CONFIG | {"train": CONFIG["train"] | {"steps": 10**7}}))
    commands = {"stylegan": f'shift; exec "{sys.executable}" -m tests.fake "$@"', "scontrol": 'echo scontrol "$@"'}
    for command, body in commands.items():
        (fake_resumable.path / command).write_text(f"#!/bin/sh\n{body}\n")
        (fake_resumable.path / command).chmod(0o755)
    env = {"PATH": f"{fake_resumable.path}:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    with fake_resumable.training(wrapper=("bash", "-c", script), env=env) as job:
        job.wait_until(lambda: len(fake_resumable.rows()) > 22)
        job.send_signal(signal.Signals[name])
        status, printed = job.finish()
    assert status == 75 and ("scontrol requeue 42" in printed) == requeues
    assert fake_resumable.steps_saved()[-1] == fake_resumable.rows()[-1]["step"]


COMPILE = """
import jax
from stylegan import runtime
runtime.cache_compilations()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
runtime.compile_ahead([(jax.jit(jax.numpy.sin), (1.0,))])
"""


@pytest.mark.slow
def test_a_torn_or_empty_entry_leaves_the_compilation_cache_alone_and_is_made_again(workplace, tmp_path):
    def compile_and_list(full=False):
        script = limiting_files(0) * full + COMPILE
        options = {"wrapper": (sys.executable, "-c", script), "env": {"STYLEGAN_CACHE": str(tmp_path / "cache")}}
        assert workplace.train(**options) == (0, "")
        return list(tmp_path.glob("cache/xla/*-cache"))

    (entry,) = compile_and_list()
    entry.write_bytes(entry.read_bytes()[:100])
    (other := entry.with_name("jit_other-1-cache")).write_bytes(b"whole")
    assert compile_and_list() == [other]
    assert compile_and_list(full=True) == [other]
    assert sorted(compile_and_list()) == [other, entry] and entry.stat().st_size > 100
