"""A run that blows up stops, keeps a healthy state, and says how to return to it."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest

import stylegan
from stylegan import parallel
from stylegan.checkpoint import kept_in, read_checkpoint
from stylegan.cli import main
from stylegan.gan.recipes.stylegan2 import R1
from stylegan.tracking.events import Events
from stylegan.training.protection import Protection
from tests import fake
from tests.tiny import environment, leaves

OFTEN = {"checkpoint.every_steps": 5, "log.preview_steps": 10}


def resumable_steps(place):
    return sorted(each.step for each in kept_in(place.run) if each.can_resume)


def events_of(place):
    (events := Events(place.run / "events.jsonl")).load()
    return events


def report(monkeypatch, steps, field, change):
    """Have the fake step `change` a field of the state at these steps."""
    take_step = fake.FakeStep.__call__

    def changed(self, state, batch, step):
        state = take_step(self, state, batch, step)
        value = change(parallel.unreplicate(getattr(state, field)), step + 1 in steps)
        return state.replace(**{field: parallel.replicate(value)})

    monkeypatch.setattr(fake.FakeStep, "__call__", changed)


def blown_up(name, value=1e5):
    return lambda statistics, now: statistics | {name: np.float32(value)} if now else statistics


def collapse_after(monkeypatch, step):
    varied = fake.FakePreview._fakes
    monkeypatch.setattr(fake.FakePreview, "_fakes", lambda self: varied(self) * np.uint8(self.run.step <= step))


def test_the_command_that_a_blow_up_prints_restores_the_old_values(fake_resumable, fake_finished):
    fake_resumable.checkpoint(20).unlink()
    status, printed = fake_resumable.train("--train.lr", 2.5, "--train.steps", 99, "--checkpoint.every_steps", 1)
    assert status == 1 and "by step 22, loss/G has blown up" in printed and "go back to step 14" in printed
    assert (
        resumable_steps(fake_resumable)[-1] == 14 and "has blown up" in (fake_resumable.run / "report.html").read_text()
    )

    command = printed.splitlines()[-1].replace("--train.steps 99", "--train.steps 20")
    subprocess.run(command, shell=True, cwd=fake_resumable.path, env=environment(2), check=True, capture_output=True)
    assert leaves(fake_resumable.checkpoint(20)) == leaves(fake_finished.checkpoint(20))
    assert fake_resumable.rows() == fake_finished.rows()


def test_real_networks_that_blow_up_are_stopped_with_the_last_healthy_state_kept(resumable):
    with pytest.raises(stylegan.StyleGANError, match=r"has blown up(?s:.*)'train.lr': 0.0025}\), go_back_to=20\)"):
        resumable.train_here({"train.lr": 2.5, "train.steps": 200, "checkpoint.every_steps": 1})
    assert 20 in resumable_steps(resumable) and len(resumable.rows()) < 40


@pytest.mark.parametrize("name", ["loss/D", "logits/real"])
def test_a_blow_up_between_rows_is_seen_and_the_advice_runs(fake_workplace, monkeypatch, name):
    settings = OFTEN | {"train.steps": 60, "log.every_steps": 1000}
    with monkeypatch.context() as patch, pytest.raises(stylegan.StyleGANError, match=f"42, {name} has") as failure:
        report(patch, range(33, 99), "statistics", blown_up(name))
        fake_workplace.train_here(settings)
    assert failure.value.exit_status == 1 and resumable_steps(fake_workplace) == [10, 20, 25, 30]
    assert events_of(fake_workplace).diverged()["healthy_step"] == 30

    monkeypatch.chdir(fake_workplace.path)
    with fake.faking():
        assert eval(str(failure.value).splitlines()[-1]).step == 60
    assert read_checkpoint(fake_workplace.run)["config"]["train"]["lr"] == 0.00125


def test_a_collapse_that_shows_late_displaces_neither_protected_state(fake_workplace, monkeypatch):
    fake_workplace.train_here(OFTEN | {"train.steps": 40})
    collapse_after(monkeypatch, 40)
    with pytest.raises(stylegan.StyleGANError, match=r"samples have collapsed(?s:.*)'train.pl_weight': 2.*to=40"):
        fake_workplace.train_here(OFTEN | {"train.steps": 90, "train.pl_weight": 0, "log.preview_steps": 1000})
    assert resumable_steps(fake_workplace) == [20, 40, 80, 85, 90] and fake_workplace.steps_saved() == [80, 85]


def test_a_collapse_to_one_picture_for_each_class_stops_the_run_and_keeps_a_healthy_state(fake_workplace, monkeypatch):
    varied = fake.FakePreview._fakes

    def one_picture_a_class(self):
        return varied(self)[self._labels.argmax(axis=1)] if self.run.step > 40 else varied(self)

    monkeypatch.setattr(fake.FakePreview, "_fakes", one_picture_a_class)
    with pytest.raises(stylegan.StyleGANError, match="step 60, the samples have collapsed within their classes"):
        fake_workplace.train_here(OFTEN | {"train.steps": 61})
    diverged = events_of(fake_workplace).diverged()
    assert (diverged["healthy_step"], diverged["go_back_to"]) == (40, 20) and 20 in resumable_steps(fake_workplace)
    snapshot = read_checkpoint(fake_workplace.run / "checkpoints/snapshots/ema_50.pickle")
    assert "within their classes" in snapshot["meta"]["unhealthy"]

    monkeypatch.setattr(fake.FakePreview, "_fakes", varied)
    monkeypatch.chdir(fake_workplace.path)
    report = fake_workplace.run / "report.html"
    command = re.findall('id="recovery">stylegan (.*)</pre>', report.read_text())[0]
    with fake.faking():
        assert main(shlex.split(command.replace("<var>RUN</var>", shlex.quote(str(fake_workplace.run))))) == 0
    assert "Finished" in report.read_text() and "diverged" not in report.read_text()


@pytest.mark.parametrize(("steps", "stopped_at"), [(7, 7), (200, 20)])
def test_a_run_that_is_collapsed_from_its_first_preview_is_told_to_start_over(
    fake_workplace, monkeypatch, steps, stopped_at
):
    collapse_after(monkeypatch, 0)
    with pytest.raises(stylegan.StyleGANError, match=f"step {stopped_at}, the samples have collapsed.*To start over"):
        fake_workplace.train_here(OFTEN | {"train.steps": steps})
    assert events_of(fake_workplace).diverged()["healthy_step"] == 0


def test_a_collapse_that_passes_within_a_few_steps_stops_nothing(fake_workplace, monkeypatch):
    varied = fake.FakePreview._fakes
    monkeypatch.setattr(fake.FakePreview, "_fakes", lambda self: varied(self) * np.uint8(self.run.step > 5))
    assert fake_workplace.train_here({"log.preview_steps": 2, "train.steps": 12}).finished


def test_with_the_stop_turned_off_a_ruined_run_warns_goes_on_and_keeps_its_healthy_state(
    fake_workplace, monkeypatch, caplog
):
    report(monkeypatch, range(23, 99), "statistics", blown_up("loss/G"))
    collapse_after(monkeypatch, 22)
    fake_workplace.train_here(OFTEN | {"train.steps": 90, "train.stop_on_divergence": False})
    assert caplog.text.count("has diverged") == 1 and resumable_steps(fake_workplace) == [10, 20, 85, 90]


def test_a_spike_and_drifting_relativistic_logits_stop_nothing(fake_workplace, monkeypatch):
    report(monkeypatch, [9, 10, 11, 40, 41, 42, 43, 44], "statistics", blown_up("loss/D"))
    report(monkeypatch, range(99), "statistics", blown_up("logits/real"))
    assert fake_workplace.train_here(OFTEN | {"train.steps": 50, "train.loss": "relativistic"}).finished


def test_a_generator_that_has_learnt_a_few_images_by_heart_has_not_collapsed(fake_workplace, monkeypatch):
    varied = fake.FakePreview._fakes
    monkeypatch.setattr(fake.FakePreview, "_fakes", lambda self: self.reals if self.run.step > 10 else varied(self))
    assert fake_workplace.train_here(OFTEN | {"train.steps": 40}).finished
    assert resumable_steps(fake_workplace) == [20, 35, 40]


def test_advice_that_has_been_followed_is_not_taken_back(fake_resumable, monkeypatch):
    report(monkeypatch, range(22, 99), "statistics", blown_up("loss/G"))
    with pytest.raises(stylegan.StyleGANError, match=r"'train.lr': 0.000625}\), go_back_to=20"):
        fake_resumable.train_here({"train.steps": 40, "train.lr": 0.00125})


def test_a_skipped_lazy_penalty_puts_the_state_in_doubt(fake_resumable, monkeypatch):
    def skip_r1(skips, now):
        return (np.arange(len(skips)) == R1.id).astype(skips.dtype) * now

    report(monkeypatch, range(21, 31), "skipped_in_a_row", skip_r1)
    fake_resumable.train_here({"train.steps": 30, "checkpoint.every_steps": 1})
    assert fake_resumable.steps_saved() == [14, 20] and fake_resumable.checkpoint("in-doubt").exists()


def test_a_second_change_does_not_displace_the_state_before_the_first_until_that_is_proven():
    protection = Protection(sound=500)
    for step in (2000, 2010, 2020):
        protection.resume(step, [500, 2000, step], is_changed=True)
    assert (protection.way_back, protection.steps) == (2000, [500, 2000, 2020])
    for step in range(2250, 4500, 250):
        protection.all_is_well(step)
        protection.saving(step)
    assert (protection.way_back, protection.steps) == (3000, [2020, 3000, 4000])


def test_changes_and_a_branchs_parent_are_in_the_events_and_the_report(fake_resumable):
    def events(run, kind):
        lines = (run / "events.jsonl").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["kind"] == kind]

    def page(run):
        return " ".join(re.sub("<[^>]*>", " ", (run / "report.html").read_text()).split())

    run, branch = fake_resumable.run, fake_resumable.path / "branch"
    fake_resumable.train_here({"train.steps": 22, "train.lr": 0.001, "train.r1_gamma": 3})
    (change,) = events(run, "change")
    assert (change["step"], change["values"]["train.lr"]) == (20, {"before": 0.0025, "after": 0.001})
    assert "train.lr 20 0.0025 0.001 train.r1_gamma 20 0.0016 3.0" in page(run)
    fake_resumable.train_here({"train.steps": 23}, go_back_to=20)
    assert "train.lr 20" not in page(run)

    for steps in (24, 25):
        fake_resumable.train_here({"run_dir": "branch", "checkpoint.resume_from": str(run), "train.steps": steps})
    parent_id = events(run, "start")[0]["run_id"]
    assert [(each["parent"]["run_id"], each["parent"]["step"]) for each in events(branch, "start")] == [
        (parent_id, 23)
    ] * 2
    assert f"Branched off …/{run.name} (run {parent_id}, step 23)." in page(branch)
