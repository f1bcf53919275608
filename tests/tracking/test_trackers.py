"""The real clients, wandb's offline, with what they wrote read back."""

import io
import itertools
import json
import signal
import socket
import struct
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from stylegan import images
from stylegan.tracking import run_logger
from stylegan.tracking.tracker import Start, is_sent
from stylegan.tracking.wandb_tracker import WandbTracker
from tests.tiny import PATIENCE_SECONDS, environment
from tests.tracking.runs import FID, pictures, row, wait_until

PRIVATE_URL = "http://name:secret@127.0.0.1/network.pkl"


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(run_logger, "_CLOSING_SECONDS_WHEN_STOPPED", PATIENCE_SECONDS)


def subprocesses():
    return [child for child in psutil.Process().children() if is_tracker(child)]


def is_tracker(process):
    try:
        return "stylegan.tracking.subprocess_tracker" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


def two_starts(run, **log):
    """The first gets to step 30, and the second replays from step 10."""
    for start, steps, loss in ((0, (10, 20, 30), 1.0), (10, (20, 30, 40), 2.0)):
        with run.start(start, log=log | {"preview_steps": 10}, seed=start, init={"source": PRIVATE_URL}) as logger:
            for step in steps:
                logger.log(row(step, {"loss/G": loss}))
            logger.amend(step, {FID: 7.5})
            run.preview(logger, step, pictures(step))
            logger.preview(170, run.samples / f"step{step:07d}.png")  # The 17th preview is not sent.
    return logger.run_id


def wandb_records(path):
    """A .wandb file is a LevelDB log: after its name, fragments that never cross a block of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, fragments = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (left := -position % 32768) < 7:
            position += left
        size, kind = struct.unpack_from("<HB", content, position + 4)
        fragments, position = fragments + content[position + 7 : position + 7 + size], position + 7 + size
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield Record.FromString(fragments)
            fragments = b""


def tensorboard_events(path):
    """An event file is TFRecords: a length, a checksum, the event, a checksum."""
    from tensorboardX.proto.event_pb2 import Event

    with path.open("rb") as file:
        while header := file.read(12):
            yield Event.FromString(file.read(struct.unpack("<Q", header[:8])[0] + 4)[:-4])


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_wandb_gets_one_run_with_every_replayed_step(run, patient, capfd, caplog):
    hooks = sys.exit, sys.excepthook, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    run_id = two_starts(run, wandb="offline", wandb_project="hats")
    assert hooks == (sys.exit, sys.excepthook, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
    assert capfd.readouterr() == ("", "") and not caplog.records

    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"))
    for file, seed, steps, loss in zip(files, (0, 10), ((10, 20, 30), (20, 30, 40)), (1, 2), strict=True):
        records = list(wandb_records(file))
        assert {(each.run.run_id, each.run.project) for each in records if each.HasField("run")} == {(run_id, "hats")}
        assert [each.exit.exit_code for each in records if each.HasField("exit")] == [75]
        assert any(each.HasField("preempting") for each in records)
        assert ("*", "step") in [(each.metric.glob_name, each.metric.step_metric) for each in records]
        assert values_of(item for each in records for item in each.config.update)["seed"] == seed
        assert b"network.pkl" in file.read_bytes() and b"name:secret" not in file.read_bytes()
        *rows, scores, preview = [values_of(each.history.item) for each in records if each.HasField("history")]
        assert [(each["step"], each["loss/G"]) for each in rows] == [(step, loss) for step in steps]
        assert (scores["step"], scores[FID], preview["step"]) == (steps[-1], 7.5, steps[-1])
        picture = Image.open(file.parent / "files" / preview["samples.path"])
        np.testing.assert_array_equal(picture, images.grid(pictures(steps[-1])))


@pytest.mark.slow
def test_wandbs_own_variables_win_and_a_run_deleted_there_goes_on_under_another_id(tmp_path, monkeypatch):
    import wandb

    def init(real=wandb.init, **arguments):
        if arguments["id"] == "gone":
            raise wandb.errors.CommError("run gone was previously created and deleted; try a new run name")
        return real(**arguments)

    monkeypatch.setattr(wandb, "init", init)
    for name, value in {"MODE": "offline", "PROJECT": "theirs", "RUN_ID": "gone"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    tracker = WandbTracker(Start(str(tmp_path), "ours", 0, {"log": {"wandb": "online", "wandb_project": "p"}}))
    tracker.scalars(10, {"loss/G": 1.0})
    tracker.close(75)
    wandb.teardown()
    records = list(wandb_records(next(tmp_path.glob("wandb/offline-run-*/*.wandb"))))
    assert {(each.run.run_id, each.run.project) for each in records if each.HasField("run")} == {("gone-2", "theirs")}
    assert [values_of(each.history.item)["loss/G"] for each in records if each.HasField("history")] == [1]
    assert any(each.HasField("preempting") for each in records)


@pytest.mark.slow
def test_tensorboard_gets_config_scalars_previews_and_where_to_forget_from(run, patient, caplog):
    two_starts(run, tensorboard=True)
    first, second = sorted(run.path.glob("tensorboard/events.out.tfevents.*"), key=lambda path: path.stat().st_size)
    events = list(tensorboard_events(second))
    assert max(each.step for each in tensorboard_events(first)) == 10  # The score of step 30 has been abandoned.
    assert [each.step for each in events if each.session_log.status == each.session_log.START] == [11]
    values = {(each.step, value.tag): value for each in events for value in each.summary.value}
    assert [values[step, "loss/G"].simple_value for step in (20, 30, 40)] == [2, 2, 2]
    assert values[40, FID].simple_value == 7.5 and not caplog.records
    assert b"seed: 10" in values[11, "config/text_summary"].tensor.string_val[0]
    picture = Image.open(io.BytesIO(values[40, "samples"].image.encoded_image_string))
    np.testing.assert_array_equal(picture, images.grid(pictures(40)))


@pytest.mark.slow
def test_what_a_killed_trainer_had_sent_is_still_written(run):
    script = f"""
import os, pathlib, signal, time
from stylegan.tracking.subprocess_tracker import SubprocessTracker, Start
from stylegan.tracking.tensorboard_tracker import TensorBoardTracker
tracker = SubprocessTracker(TensorBoardTracker, Start({str(run.path)!r}, "id", 0, {{}}))
tracker.scalars(10, {{"loss/G": 3.0}})
while not any(pathlib.Path({str(run.path)!r}).glob("tensorboard/*")):
    tracker.scalars(20, {{}})
    time.sleep(0.05)
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script], env=environment(1)).returncode == -signal.SIGKILL
    (file,) = run.path.glob("tensorboard/*")
    wait_until(lambda: b"loss/G" in file.read_bytes())


@pytest.mark.slow
def test_a_tracker_that_cannot_start_costs_one_warning_with_its_reason(run, patient, caplog):
    (run.path / "tensorboard").touch()
    with run.start(log={"tensorboard": True}) as logger:
        logger.log(row(10))
    (warning,) = caplog.messages
    assert "TensorBoard" in warning and "File exists" in warning and run.rows() == [row(10)]


def test_a_tracker_that_crashes_costs_one_warning(run, caplog):
    with run.start(log={"tensorboard": True}) as logger:
        wait_until(subprocesses)
        (tracker,) = subprocesses()
        tracker.kill()
        wait_until(lambda: logger.amend(10, {FID: 1.0}) or caplog.records)
        logger.log(row(20))
    (warning,) = caplog.messages
    assert "TensorBoard" in warning and "status -9" in warning and run.rows()[-1] == row(20)


def test_a_tracker_that_hangs_holds_up_neither_training_nor_leaving(run, monkeypatch):
    monkeypatch.setattr(run_logger, "_CLOSING_SECONDS_WHEN_STOPPED", 0.1)
    with run.start(log={"tensorboard": True}) as logger:
        wait_until(subprocesses)
        (tracker,) = subprocesses()
        tracker.suspend()
        for step in range(1, 2001):  # Far more than a pipe holds.
            logger.log(row(step))
    assert tracker.status() == psutil.STATUS_STOPPED
    tracker.kill()
    assert len(run.rows()) == 2000


@pytest.mark.slow
def test_wandb_without_a_login_costs_one_warning_in_its_own_words(run, patient, monkeypatch, caplog):
    with socket.socket() as ours:  # wandb gives up before it connects.
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{ours.getsockname()[1]}")
        with run.start(log={"wandb": "online"}) as logger:
            logger.log(row(10))
    (warning,) = caplog.messages
    assert "wandb login" in warning and run.rows() == [row(10)]


def test_a_tracker_gets_the_first_previews_and_under_a_hundred_of_a_whole_run():
    sent = [number for number in range(1, 6251) if is_sent(number)]
    assert sent[:17] == [*range(1, 17), 18] and len(sent) == 84
    assert max(after / before for before, after in itertools.pairwise(sent[16:])) <= 1.125
