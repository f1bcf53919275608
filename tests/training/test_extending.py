"""A Python program brings its own data, loss and callbacks, and a later version its own keys, phases and state."""

import contextlib
import dataclasses
import json
import logging
import os
import signal
from pathlib import Path

import jax
import numpy as np
import pytest

import stylegan
from stylegan.checkpoint import HEADER_KEYS, Checkpointer, read_checkpoint
from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from tests.checkpoint.test_docs import run_examples
from tests.fake import faking
from tests.tiny import CLASSES, Workplace, leaves
from tests.tracking.runs import wait_until


class MyHinge:
    def generator(self, real, fake):
        return -fake

    def discriminator(self, real, fake):
        return jax.nn.relu(1 - real) + jax.nn.relu(1 + fake)


@pytest.mark.slow
def test_a_hinge_loss_from_python_gives_the_losses_of_ours_and_resumes_bit_for_bit(tmp_path):
    ours, theirs = Workplace(tmp_path / "ours"), Workplace(tmp_path / "theirs")
    plain = {"train.pl_weight": 0, "train.r1_gamma": 0, "augment.mode": "none", "augment.p": None}
    ours.train_here(plain | {"train.loss": "hinge", "train.steps": 6})
    for steps in (3, 6):
        theirs.train_here(plain | {"train.steps": steps}, loss=MyHinge())
    assert theirs.rows() == ours.rows()
    assert leaves(theirs.checkpoint(6)) == leaves(ours.checkpoint(6)) | {"['custom_loss']": "MyHinge"}
    first = ours.rows()[0]  # A hinge is never below its linear part.
    assert first["loss/D"] >= 2 - first["logits/real"] + first["logits/fake"] - 1e-5 > 1.6


def test_a_run_with_a_loss_from_python_is_not_resumed_without_one(fake_workplace):
    fake_workplace.train_here({"train.steps": 2}, loss=MyHinge())
    before = fake_workplace.files()
    with pytest.raises(stylegan.InputError, match="trained with MyHinge, a loss from Python") as refusal:
        fake_workplace.train_here()
    assert refusal.value.exit_status == 2 and fake_workplace.files() == before


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with faking():
        names = run_examples("extending.md")
    assert names["pixels"].shape == (4, 8, 8, 3) and (names["stopped"].step, names["stopped"].finished) == (20, False)
    assert read_checkpoint("runs/least squares")["custom_loss"] == "LeastSquares"
    last = json.loads(Path("runs/callbacks/metrics.jsonl").read_text().splitlines()[-1])
    assert last["logits/margin"] == 0 and 0 < last["brightness"] < 255


class Relative(MyHinge):
    def generator(self, real, fake):
        return real - fake


class Transposed(MyHinge):
    def generator(self, real, fake):
        return fake.T


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "set train.loss"),
        ({"loss": MyHinge}, r"Pass an instance: MyHinge\(\)"),
        ({"loss": Relative()}, "needs_real = True"),
        ({"loss": Transposed()}, "a loss for each logit"),
        ({"callbacks": [print]}, "subclass of stylegan.Callback"),
        ({"data": "images"}, "For files, set data.path"),
        ({"data": np.zeros((5, 8))}, "not a stack of images"),
        ({"data": (np.zeros((5, 8, 8)), [0, 1])}, "5 images, but labels of shape"),
    ],
)
def test_a_mistaken_argument_is_refused_with_nothing_written(fake_workplace, options, message):
    with pytest.raises(stylegan.InputError, match=message):
        fake_workplace.train_here(**options)
    assert not fake_workplace.run.exists()


def test_arrays_and_a_dataset_train_as_the_folder_does(fake_workplace, fake_finished):
    dataset = open_dataset(DataConfig(path=str(fake_workplace.path / "images")))
    images, labels = dataset.images(range(22)), np.array(CLASSES)[dataset.labels(range(22)).argmax(axis=1)]
    fake_workplace.train_here({"train.steps": 7}, data=(images, labels))
    result = fake_workplace.train_here(data=dataset)
    assert fake_workplace.rows() == fake_finished.rows()
    assert (result.step, result.finished, result.run_dir) == (20, True, fake_workplace.run)
    assert result.generator().class_names == CLASSES
    with pytest.raises(stylegan.InputError, match=r"data\.resolution is 16, but the Dataset has 8"):
        fake_workplace.train_here({"run_dir": "other", "data.resolution": 16}, data=dataset)


def test_an_array_needs_no_path_and_is_read_anew_when_it_has_changed(tmp_path, caplog):
    def config(steps):
        model = {"z_dim": 8, "w_dim": 8, "channel_max": 8}
        return stylegan.load_config("auto", {"run_dir": str(tmp_path), "model": model, "train.steps": steps})

    images = np.random.default_rng(0).random((9, 8, 8))
    with faking():
        stylegan.train(config(1), data=images)
        images[0] = 1 - images[0]
        stylegan.train(config(2), data=images)
        assert "Since the checkpoint was saved, images" in caplog.text
        with pytest.raises(stylegan.InputError, match=r"data\.path is required"):
            stylegan.train(config(3))


class Recorder(stylegan.Callback):
    def __init__(self):
        self.calls = []

    def on_start(self, step):
        self.calls.append(("start", step, self.run.last_step))

    def on_log(self, step, metrics):
        metrics["mine"] = np.float32(step / 2)
        del metrics["loss/G"]

    def on_preview(self, step, images, path):
        self.calls.append(("preview", step, images.shape, path.is_file()))

    def on_save(self, step, path):
        self.calls.append(("save", step, Path(path).is_file()))

    def on_end(self, step, outcome):
        self.calls.append(("end", step, outcome))


def test_a_callback_hears_of_each_event_and_adds_a_metric(fake_workplace, fake_finished):
    fake_workplace.train_here({"checkpoint.every_steps": 14}, callbacks=[recorder := Recorder()])
    assert recorder.calls == [
        ("start", 0, 20),
        ("save", 14, True),
        ("preview", 20, (100, 8, 8, 3), True),
        ("save", 20, True),
        ("end", 20, "finished"),
    ]
    assert fake_workplace.rows() == [row | {"mine": row["step"] / 2} for row in fake_finished.rows()]


@pytest.mark.slow
def test_a_callbacks_metric_reaches_a_tracker(fake_workplace):
    fake_workplace.train_here({"log.tensorboard": True}, callbacks=[Recorder()])
    wait_until(lambda: any(b"mine" in path.read_bytes() for path in fake_workplace.run.glob("tensorboard/*")))


@dataclasses.dataclass
class AtStepFive(stylegan.Callback):
    action: object

    def on_log(self, step, metrics):
        if step == 5:
            self.action(self.run, metrics)


@pytest.mark.parametrize(
    ("action", "raised", "outcome"),
    [
        (lambda run, metrics: run.request_stop(), None, "stopped"),
        (lambda run, metrics: (run.request_stop(), os.kill(os.getpid(), signal.SIGTERM)), stylegan.Stopped, "stopped"),
        (lambda run, metrics: 1 / 0, ZeroDivisionError, "failed"),
        (lambda run, metrics: metrics.update(mine="high"), stylegan.InputError, "failed"),
    ],
)
def test_a_callback_that_stops_the_run_or_fails_loses_no_step(fake_workplace, fake_finished, action, raised, outcome):
    with pytest.raises(raised) if raised else contextlib.nullcontext():
        result = fake_workplace.train_here(callbacks=[AtStepFive(action), recorder := Recorder()])
        assert (result.step, result.finished) == (5, False)
    assert fake_workplace.steps_saved() == [5] and recorder.calls[-1] == ("end", 5, outcome)
    fake_workplace.train_here()
    assert leaves(fake_workplace.checkpoint(20)) == leaves(fake_finished.checkpoint(20))


def test_a_callbacks_generator_stays_that_of_its_step(fake_workplace):
    kept = []
    fake_workplace.train_here(
        {"checkpoint.keep_period": 5}, callbacks=[AtStepFive(lambda run, _: kept.append(run.generator()))]
    )
    jax.tree.map(np.testing.assert_array_equal, kept[0].params, stylegan.load(fake_workplace.checkpoint(5)).params)


def test_a_checkpoint_that_is_older_than_a_key_a_phase_and_a_field_resumes(fake_resumable, fake_finished, caplog):
    caplog.set_level(logging.INFO, "stylegan")
    old = {
        name: entry for name, entry in read_checkpoint(fake_resumable.checkpoint(14)).items() if name not in HEADER_KEYS
    }
    del old["config"]["model"]["conv_clamp"], old["statistics"]["loss/r1"], old["z_preview"]
    old["skipped_in_a_row"] = old["skipped_in_a_row"][:3]
    with Checkpointer(fake_resumable.run / "checkpoints") as checkpoints:
        checkpoints.rewind(14)
        checkpoints.save(14, old)
    with pytest.raises(stylegan.InputError, match=r"model\.conv_clamp: 256 in the checkpoint, 1\.0 now"):
        fake_resumable.train_here({"model.conv_clamp": 1})
    fake_resumable.train_here()
    assert "Resuming from step 14" in caplog.text
    assert leaves(fake_resumable.checkpoint(20)) == leaves(fake_finished.checkpoint(20))
