"""What a start does about the ones before it, its snapshots, its folder's name and its console."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

import stylegan
from stylegan.checkpoint import CheckpointFile, kept_in, read_checkpoint
from stylegan.cli import main
from stylegan.tracking.events import Events
from stylegan.training import saving
from tests import fake
from tests.tiny import REPOSITORY


class Killed(BaseException):
    pass


def kill_after(monkeypatch, steps):
    """Each start ends after so many steps, with no last save and no last word."""
    take_step = fake.FakeStep.__call__

    def take_or_die(self, state, batch, step):
        self.taken = getattr(self, "taken", 0) + 1
        if self.taken > steps:
            raise Killed
        return take_step(self, state, batch, step)

    monkeypatch.setattr(fake.FakeStep, "__call__", take_or_die)


def test_a_run_that_is_killed_more_often_than_it_saves_says_so_and_gets_on(fake_workplace, monkeypatch, caplog):
    kill_after(monkeypatch, 3)
    monkeypatch.setattr(saving, "_SOONER_SECONDS", 1e-9)
    reached, events = [], fake_workplace.run / "events.jsonl"
    for _ in range(4):
        with pytest.raises(Killed):
            fake_workplace.train_here()
        events.write_text("".join(line for line in events.read_text().splitlines(True) if '"stop"' not in line))
        reached.append(max(fake_workplace.steps_saved(), default=0))
    assert reached == [0, 0, 3, 6] and caplog.text.count("The last 2 starts made no progress") == 1
    assert not list(fake_workplace.run.glob("superseded-*"))


def test_machines_that_are_each_lost_before_a_save_are_noticed(fake_workplace, monkeypatch, caplog):
    kill_after(monkeypatch, 1)
    add = Events.add
    monkeypatch.setattr(Events, "add", lambda self, kind, *a, **k: kind == "stop" or add(self, kind, *a, **k))
    for machine in range(3):
        with pytest.raises(Killed):
            fake_workplace.train_here({"run_dir": f"machine {machine}", "checkpoint.dir": "store"})
    assert "The last 2 starts made no progress" in caplog.text


def test_the_snapshots_of_abandoned_work_are_not_taken_for_the_runs(fake_workplace, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, 9)
        fake_workplace.train_here({"log.preview_steps": 4})
    fake_workplace.train_here({"seed": 7, "train.steps": 6})
    assert {each.step for each in kept_in(fake_workplace.run)} == {6}


def test_a_resume_reads_its_checkpoint_once(fake_resumable, monkeypatch):
    scanned, scan = [], CheckpointFile._scan
    monkeypatch.setattr(CheckpointFile, "_scan", lambda file, *a, **k: scanned.append(file.step) or scan(file, *a, **k))
    fake_resumable.train_here({"train.steps": 21})
    assert scanned.count(20) == 1


def test_every_step_on_the_reports_slider_can_be_sampled_and_fine_tuned(fake_workplace, caplog, capsys):
    run = fake_workplace.run
    fake_workplace.train_here({"train.steps": 30, "log.preview_steps": 2, "checkpoint.snapshots": 5})
    page = (run / "report.html").read_text()
    kept = sorted(int(path.stem.removeprefix("ema_")) for path in run.glob("checkpoints/snapshots/*"))
    assert len(kept) == page.count('alt="Step') == 5 and (kept[0], kept[-1]) == (2, 30)
    assert all(f'alt="Step {step}" data-use="sample"' in page for step in kept[:-1])
    assert 'alt="Step 30" data-use="resume or sample"' in page

    assert main(["inspect", str(run)]) == 0
    assert f"STEP: 30\nSample or fine-tune, as RUN:STEP: {', '.join(map(str, kept))}" in capsys.readouterr().out

    snapshot = read_checkpoint(f"{run}:2")
    assert "state_D" not in snapshot and stylegan.load(f"{run}:2").images([0]).shape == (1, 8, 8, 3)
    tuned = fake_workplace.train_here({"run_dir": "tuned", "init.source": f"{run}:2", "train.steps": 1}).run_dir
    weights = (each["params_ema_G"]["mapping"]["fc0"]["weight"] for each in (snapshot, read_checkpoint(tuned)))
    np.testing.assert_array_equal(*weights)
    assert "has no discriminator" in caplog.text and "Fine-tuned from" in (tuned / "report.html").read_text()
    with pytest.raises(stylegan.InputError, match="only the generator"):
        fake_workplace.train_here(go_back_to=2)


def test_each_trial_of_a_sweep_has_a_folder_of_its_own(fake_workplace, monkeypatch):
    with pytest.raises(stylegan.InputError, match="WANDB_RUN_ID is not set"):
        fake_workplace.train_here({"run_dir": "sweep/lr-${WANDB_RUN_ID}"})
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    for trial, (run_dir, expected) in {"a1": ("sweep/lr-${WANDB_RUN_ID}", "lr-a1"), "b2": ("sweep", "b2")}.items():
        monkeypatch.setenv("WANDB_RUN_ID", trial)
        result = fake_workplace.train_here({"run_dir": run_dir, "train.steps": 1})
        assert result.run_dir == fake_workplace.path / "sweep" / expected and read_checkpoint(result.run_dir)


def test_a_run_needs_neither_standard_output_nor_standard_error(fake_resumable):
    wrapper = "sh", "-c", 'exec "$@" >&- 2>&-', "sh"
    assert fake_resumable.train("--train.steps", 22, wrapper=wrapper) == (0, "")
    assert fake_resumable.steps_saved() == [20, 22]


SRUN = """
import signal, subprocess, sys
script = "trap 'sleep 0.2; echo saved; exit 75' USR1; echo ready; while :; do sleep 0.05; done"
task = subprocess.Popen(["sh", "-c", script])
signal.signal(signal.SIGTERM, lambda *_: task.kill())
signal.signal(signal.SIGUSR1, lambda *_: task.send_signal(signal.SIGUSR1))
print("listening", flush=True)
sys.exit(task.wait())
"""


def test_the_slurm_script_for_several_nodes_lets_its_tasks_save_on_sigterm(fake_workplace):
    """As the real one does, this `srun` passes SIGUSR1 on, and answers SIGTERM with SIGKILL."""
    script = re.search(r"```bash\n(.*?)```", (REPOSITORY / "docs" / "hosts.md").read_text(), re.DOTALL)[1]
    (fake_workplace.path / "srun.py").write_text(SRUN)
    (srun := fake_workplace.path / "srun").write_text(f'#!/bin/sh\nexec "{sys.executable}" srun.py')
    srun.chmod(0o755)
    with fake_workplace.training(wrapper=("bash", "-c", script), env={"PATH": f"{srun.parent}:/bin:/usr/bin"}) as job:
        job.read_until("ready")
        job.read_until("listening")
        job.terminate()
        status, printed = job.finish()
    assert status == 75 and "saved" in printed and "scontrol" not in printed


def test_the_notebook_resumes_on_a_new_machine(fake_workplace, fake_finished, monkeypatch):
    cells = json.loads((REPOSITORY / "examples" / "colab.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code = code.replace('"quickstart"', '"tiny.yaml"').replace('"run_dir"', '"checkpoint.every_steps": 3, "run_dir"')
    monkeypatch.chdir(fake_workplace.path)
    with fake.faking():
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_after(patch, 16)
            exec(code, {})
        shutil.rmtree("runs")
        exec(code, names := {})
    fake_workplace.run = names["result"].run_dir
    assert fake_workplace.rows() == fake_finished.rows() and names["pixels"].shape == (8, 8, 8, 3)
    assert len(list(fake_workplace.path.glob("drive/stylegan-runs/my-run/ckpt_*"))) > 2
