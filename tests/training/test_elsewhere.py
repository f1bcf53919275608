"""A run whose checkpoints lie outside its folder: in a store that may be down, or that may be another run's."""

import errno
import json
import pickle
import shutil
import signal
from pathlib import Path

import pytest

import stylegan
from stylegan.checkpoint import RunCheckpointer, kept_in, outbox, read_checkpoint
from stylegan.interop import read_network
from stylegan.io import stores
from tests import s3
from tests.tiny import AS_FORMAT_1, REPOSITORY, TIMINGS, At, contents, leaves


@pytest.fixture(scope="module")
def server():
    with s3.serving() as application:
        yield application


@pytest.fixture
def bucket(server):
    server.mend()
    return s3.Bucket()


def rows(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in row.items() if name not in TIMINGS} for row in lines]


def test_a_bucket_is_enough_to_continue_one_whole_record_in_any_empty_folder(fake_workplace, fake_finished, bucket):
    settings = {"checkpoint.dir": bucket.folder, "log.preview_steps": 6}
    fake_workplace.train_here(settings | {"train.steps": 13})
    first_preview = (fake_workplace.run / "samples/step0000006.png").read_bytes()
    shutil.rmtree(fake_workplace.run)
    (fake_workplace.path / "images").rename(fake_workplace.path / "moved")
    run = fake_workplace.train_here(settings | {"run_dir": "./new/", "data.path": "moved"}).run_dir

    assert rows(run) == fake_finished.rows() and (run / "samples/step0000006.png").read_bytes() == first_preview
    assert read_checkpoint(run)["pl_mean"] == read_checkpoint(fake_finished.run)["pl_mean"]
    starts = [event for event in map(json.loads, (run / "events.jsonl").open()) if event["kind"] == "start"]
    assert [start["step"] for start in starts] == [0, 13] and len({start["run_id"] for start in starts}) == 1
    assert read_checkpoint(f"{bucket.folder}:6")["step"] == 6 and not list(run.rglob("*.pickle"))


def test_a_bucket_remembers_a_blow_up_and_a_way_back_and_is_never_taken_for_new(fake_workplace, bucket):
    def train(machine, go_back_to=None, **keys):
        settings = {"run_dir": machine, "checkpoint.dir": bucket.folder, "checkpoint.snapshots": 0, "train": keys}
        return fake_workplace.train_here(settings, go_back_to=go_back_to)

    train("a", steps=2)
    for machine in "ab":
        with pytest.raises(stylegan.StyleGANError, match="has diverged"):
            train(machine, steps=3, lr=2.5)
    assert read_network(bucket.folder)["step"] == 2
    for machine in "cd":
        assert train(machine, go_back_to=2, steps=3, lr=0.001).finished
    assert {name.partition("/")[0] for name in bucket.files() if name.startswith("superseded")} == {"superseded-1"}

    for name in bucket.files():
        bucket.client.delete_object(Bucket=bucket.name, Key=f"run [1]/checkpoints/{name}")
    with pytest.raises(stylegan.InputError, match=r"has saved checkpoints, but s3://.* has none"):
        train("d", steps=4)


def test_with_the_store_frozen_training_goes_on_and_a_signal_loses_no_step(
    fake_workplace, fake_finished, server, bucket, caplog
):
    settings = {"checkpoint.dir": bucket.folder, "checkpoint.every_steps": 4}
    faults = At({1: server.thawed.clear, 15: lambda: signal.raise_signal(signal.SIGTERM)})
    with pytest.raises(stylegan.Stopped) as stop:
        fake_workplace.train_here(settings | {"checkpoint.timeout_seconds": 3}, callbacks=[faults])
    assert stop.value.code == 75 and "has not answered in 3 s" in caplog.text
    assert (fake_workplace.run / "unsent/ckpt_15.pickle").exists()

    server.mend()
    assert read_checkpoint(fake_workplace.run)["step"] == 15
    caplog.set_level("INFO")
    fake_workplace.train_here(settings)
    assert "Resuming from step 15" in caplog.text and fake_workplace.rows() == fake_finished.rows()
    assert {"ckpt_16.pickle", "ckpt_20.pickle"} < set(bucket.files())


class Share:
    """A network folder that can go away."""

    def __init__(self, path, monkeypatch):
        self.path, self.is_down, write = path, False, stores.DiskStore.write

        def write_unless_down(store, name, pieces):
            if self.is_down and store.root == str(path):
                raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
            write(store, name, pieces)

        monkeypatch.setattr(stores.DiskStore, "write", write_unless_down)
        monkeypatch.setattr(outbox, "FIRST_PAUSE_SECONDS", 0.01)
        self.settings = {"checkpoint.dir": str(path), "checkpoint.every_steps": 2}

    def toggle(self):
        self.is_down = not self.is_down


@pytest.fixture
def share(tmp_path, monkeypatch):
    return Share(tmp_path / "share", monkeypatch)


def test_saves_that_a_store_refuses_are_sent_later_and_it_loses_none_meanwhile(
    fake_workplace, fake_finished, share, caplog
):
    fake_workplace.train_here(share.settings | {"train.steps": 4})
    with pytest.raises(stylegan.StyleGANError, match=r"finished, and saved as .*unsent/ckpt_20") as failure:
        fake_workplace.train_here(share.settings, callbacks=[At({5: share.toggle})])
    assert failure.value.exit_status == 75 and caplog.text.count("Saves wait in") == 1
    assert sorted(path.name for path in share.path.glob("ckpt_*")) == ["ckpt_2.pickle", "ckpt_4.pickle"]

    share.toggle()
    assert fake_workplace.train_here(share.settings).finished
    assert leaves(share.path / "ckpt_20.pickle") == leaves(fake_finished.checkpoint(20))
    assert rows(share.path / "record") == fake_finished.rows() and not list(fake_workplace.run.rglob("*.pickle"))


@pytest.mark.parametrize("keeps_the_store", [True, False])
def test_unsent_steps_outlast_another_programs_file_and_a_store_that_is_given_up(
    fake_workplace, share, caplog, keeps_the_store
):
    fake_workplace.train_here(share.settings | {"train.steps": 4})
    with pytest.raises(stylegan.StyleGANError, match="is finished"):
        fake_workplace.train_here(share.settings | {"train.steps": 15}, callbacks=[At({5: share.toggle})])
    share.toggle()
    if keeps_the_store:
        (share.path / "ckpt_5000.pickle").write_bytes(pickle.dumps("theirs"))
    caplog.set_level("INFO")
    fake_workplace.train_here(share.settings if keeps_the_store else {})
    assert "Resuming from step 15" in caplog.text


def test_unsent_saves_do_not_rotate_out_the_step_that_a_run_goes_back_to(fake_workplace, share):
    fake_workplace.train_here(share.settings | {"train.steps": 7})
    with pytest.raises(stylegan.StyleGANError, match="is finished"):
        fake_workplace.train_here(share.settings | {"train.steps": 10}, callbacks=[At({8: share.toggle})])
    share.toggle()
    assert fake_workplace.train_here(share.settings | {"train.steps": 7}, go_back_to=6).finished


def test_the_best_checkpoint_is_the_one_that_waits_to_be_sent(fake_workplace, share):
    config = stylegan.load_config(fake_workplace.path / "tiny.yaml", share.settings)
    store, unsent = stores.DiskStore(share.path), stores.DiskStore(fake_workplace.run / "unsent")
    with RunCheckpointer.of(config.checkpoint, store, unsent, lambda _: iter(())) as checkpoints:
        checkpoints.save(1, {"score": 50}, name="best")
        checkpoints.flush()
        share.toggle()
        checkpoints.save(2, {"score": 10}, name="best", required=True)
        assert checkpoints.peek(["score"], "best") == {"score": 10}


def test_a_finished_run_comes_back_on_a_new_machine(fake_workplace, fake_finished, share):
    fake_workplace.train_here(share.settings)
    shutil.rmtree(fake_workplace.run)
    assert fake_workplace.train_here(share.settings).generator().images([0]).shape == (1, 8, 8, 3)
    assert (
        fake_workplace.rows() == fake_finished.rows() and "Finished" in (fake_workplace.run / "report.html").read_text()
    )


def test_a_folder_that_has_fallen_behind_takes_the_record_of_the_store(fake_workplace, fake_finished, share):
    fake_workplace.train_here(share.settings | {"train.steps": 4})
    with pytest.raises(stylegan.StyleGANError):
        fake_workplace.train_here(share.settings | {"train.steps": 7}, callbacks=[At({5: share.toggle})])
    share.toggle()
    fake_workplace.train_here(share.settings | {"run_dir": "second", "train.steps": 12})
    fake_workplace.train_here(share.settings)
    assert fake_workplace.rows() == rows(share.path / "record") == fake_finished.rows()


def test_a_full_run_folder_ends_nothing_and_loses_no_row_while_the_store_has_room(
    fake_workplace, fake_finished, share, monkeypatch
):
    fake_workplace.train_here(share.settings | {"train.steps": 4})
    open_path = Path.open

    def open_unless_full(path, mode="r", *arguments, **options):
        if mode[0] in "wxa" and path.absolute().is_relative_to(fake_workplace.run):
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_path(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_unless_full)
        for steps in (9, 13):
            assert fake_workplace.train_here(share.settings | {"train.steps": steps}).finished
    assert len(fake_workplace.rows()) == 4
    assert [each.step for each in kept_in(fake_workplace.run) if not each.can_resume] == [13, 9, 4]
    fake_workplace.train_here(share.settings)
    assert fake_workplace.rows() == fake_finished.rows() and (fake_workplace.run / "samples/step0000009.png").exists()


def test_what_a_full_disk_refused_is_written_with_the_checkpoint_that_it_has_room_for(fake_workplace, monkeypatch):
    open_path, is_full = Path.open, []

    def open_unless_full(path, mode="r", *arguments, **options):
        if ".ckpt_" in path.name:
            is_full.clear()
        if is_full and mode[0] in "wxa":
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_path(path, mode, *arguments, **options)

    class Watch(At):
        def on_save(self, step, path):
            seen.append((len(fake_workplace.rows()), (fake_workplace.run / "samples/step0000003.png").exists()))

    seen = []
    monkeypatch.setattr(Path, "open", open_unless_full)
    fake_workplace.train_here({"train.steps": 3}, callbacks=[Watch({2: lambda: is_full.append(True)})])
    assert seen == [(3, True)]


def test_a_snapshot_that_a_full_disk_refused_is_written_at_the_next_save(fake_workplace, monkeypatch):
    open_path, refused = Path.open, []

    def open_unless_first_snapshot(path, mode="r", *arguments, **options):
        if "ema_" in path.name and mode[0] in "wxa" and not refused:
            refused.append(path)
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_first_snapshot)
    fake_workplace.train_here({"train.steps": 3})
    assert refused and [each.step for each in kept_in(fake_workplace.run) if not each.can_resume] == [3]


def test_a_store_that_is_down_at_the_start_is_no_bad_input(fake_workplace, server, bucket, caplog):
    server.thawed.clear()
    with pytest.raises(stylegan.StyleGANError, match="has not answered") as failure:
        fake_workplace.train_here({"checkpoint.dir": bucket.folder, "checkpoint.timeout_seconds": 0.05})
    assert failure.value.exit_status == 75 and caplog.text.count("Trying again") == 3


@pytest.mark.parametrize("go_back_to", [None, 0, 20])
def test_a_run_is_refused_the_checkpoints_of_its_twin(fake_resumable, go_back_to):
    fake_resumable.train_here({"run_dir": "twin", "train.steps": 3})
    before = contents(fake_resumable.path)
    with pytest.raises(stylegan.InputError, match="holds another run") as refusal:
        theirs = {"run_dir": "twin", "checkpoint.dir": str(fake_resumable.run / "checkpoints"), "train.steps": 30}
        fake_resumable.train_here(theirs, go_back_to=go_back_to)
    assert refusal.value.exit_status == 2 and contents(fake_resumable.path) == before


@pytest.mark.parametrize("run_dir", ["second", "."])
def test_an_empty_folder_with_another_config_is_another_run(fake_resumable, run_dir):
    theirs = {"run_dir": run_dir, "checkpoint.dir": str(fake_resumable.run / "checkpoints"), "seed": 1}
    for go_back_to, reason in ((None, "seed: 0 in the checkpoint, 1 now"), (0, "")):
        with pytest.raises(stylegan.InputError, match=rf"holds the run of my run \[1\], not of {run_dir}\.\s+{reason}"):
            fake_resumable.train_here(theirs, go_back_to=go_back_to)
    assert not (fake_resumable.path / "second").exists()


@pytest.mark.parametrize("events", ["", '{"kind": "start", "step": 0, "last_step": 7, "run_id": "0a1b2c3d4e5f"}\n'])
def test_a_run_of_the_first_release_owns_its_checkpoints_wherever_they_are(fake_workplace, share, events):
    shutil.copytree(REPOSITORY / "tests/fixtures/format1/run", fake_workplace.run)
    (fake_workplace.run / "checkpoints").rename(share.path)
    (fake_workplace.run / "events.jsonl").write_text(events)
    config = fake_workplace.run / "config.yaml"
    config.write_text(config.read_text().replace("  dir: null", f"  dir: {share.path}"))
    assert fake_workplace.train_here(AS_FORMAT_1 | share.settings | {"train.steps": 8}).finished
    assert [row["step"] for row in rows(share.path / "record")] == list(range(1, 9))
