"""No everyday slip loses a run, mixes two runs, or passes a ruined run as finished."""

import errno
import json
import os
import shlex
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import stylegan
from stylegan.checkpoint import kept_in, outbox, read_checkpoint
from stylegan.cli import main
from stylegan.data import DatasetInfo
from stylegan.interop import read_network
from stylegan.io import stores
from stylegan.run_files import run_entries
from tests import fake
from tests.tiny import At, contents, leaves

ON_A_DRIVE = {"checkpoint.dir": "mnt/ck", "checkpoint.every_steps": 2}


@pytest.fixture
def place(fake_workplace, monkeypatch, caplog):
    """A workplace that is also the current folder."""
    monkeypatch.chdir(fake_workplace.path)
    monkeypatch.setattr(outbox, "FIRST_PAUSE_SECONDS", 0.01)
    caplog.set_level("INFO", "stylegan")
    return fake_workplace


@pytest.fixture
def done(place, fake_resumable):
    """The same, with a run that has finished at step 20."""
    return place


def refused(place, reason, overrides=None, **options):
    """The command is bad input, and changes no file. Returns its message."""
    before = contents(place.path)
    with pytest.raises(stylegan.InputError, match=reason) as refusal:
        place.train_here(overrides, **options)
    assert refusal.value.exit_status == 2 and contents(place.path) == before
    return str(refusal.value)


def other_photos(folder, count=22):
    rng = np.random.default_rng(1)
    for number in range(count):
        (file := Path(folder, ("daisy", "rose")[number % 2], f"{number:02}.png")).parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(file)
    return folder


def as_the_last_release(*places):
    for folder in places:
        (Path(folder) / "stylegan-run.json").unlink()


def unmount():
    Path("mnt").rename("drive")
    Path("mnt").mkdir()


def mount():
    Path("mnt").rename("mount point")
    Path("drive").rename("mnt")


def steps_in(run):
    return sorted(each.step for each in kept_in(run) if each.can_resume)


@pytest.mark.parametrize(("go_back_to", "is_old"), [(None, False), (0, False), (None, True)])
def test_an_unmounted_drive_is_not_a_new_run(place, fake_finished, go_back_to, is_old):
    place.train_here(ON_A_DRIVE | {"train.steps": 4}, go_back_to=go_back_to)
    as_the_last_release(*[place.run, "mnt/ck"] * is_old)
    unmount()
    refused(place, "has saved checkpoints, but .*mnt/ck has none.* mount it", ON_A_DRIVE, go_back_to=go_back_to)
    assert not list(Path("mnt").iterdir())
    mount()
    place.train_here(ON_A_DRIVE, go_back_to=go_back_to)
    assert leaves("mnt/ck/ckpt_20.pickle") == leaves(fake_finished.checkpoint(20))


def test_saves_wait_for_a_drive_that_goes_away_during_a_run(place, fake_finished):
    place.train_here(ON_A_DRIVE | {"train.steps": 4})
    with pytest.raises(stylegan.StyleGANError, match=r"unmounted.*saved as .*unsent/ckpt_20") as failure:
        place.train_here(ON_A_DRIVE, callbacks=[At({5: unmount})])
    assert failure.value.exit_status == 75 and not list(Path("mnt").rglob("*.pickle"))
    shutil.rmtree("mnt/ck", ignore_errors=True)  # A write that was under way may have made the folder.
    refused(place, "mount it.*--go-back-to 20", ON_A_DRIVE)
    mount()
    assert place.train_here(ON_A_DRIVE).finished
    assert leaves("mnt/ck/ckpt_20.pickle") == leaves(fake_finished.checkpoint(20))


def test_a_drive_that_arrives_during_a_new_run_is_not_written_to(place):
    place.train_here(ON_A_DRIVE | {"train.steps": 4})
    unmount()
    before = {path.relative_to("drive"): content for path, content in contents(Path("drive")).items()}

    class MountAfterASave(stylegan.Callback):
        def on_save(self, step, path):
            if step == 2:
                mount()

    with pytest.raises(stylegan.StyleGANError, match="unsent/ckpt_6"):
        place.train_here(ON_A_DRIVE | {"run_dir": "new", "train.steps": 6}, callbacks=[MountAfterASave()])
    assert {path.relative_to("mnt"): content for path, content in contents(Path("mnt")).items()} == before


@pytest.mark.parametrize("steps", [4, 30])
def test_a_new_folder_with_other_images_or_another_origin_does_not_take_over_a_store(place, fake_finished, steps):
    source = str(fake_finished.run)
    tuning = ON_A_DRIVE | {"train.ema_rampup": 0.05, "init.source": f"{source}:14"}
    place.train_here(tuning | {"train.steps": 4})
    new = tuning | {"run_dir": "new", "train.steps": steps}
    refused(place, "(?s)of which 0 are among.*fine-tune.*mnt/ck-tuned", new | {"data.path": other_photos("other")})
    refused(place, "began from init.source", new | {"init.source": f"{source}:20"})
    refused(place, "init.source: .* null now", new | {"init.source": None})
    shutil.copy(fake_finished.checkpoint(14), "renamed.pickle")
    assert place.train_here(new | {"init.source": "renamed.pickle", "train.steps": 5}).finished


def test_a_run_that_began_from_new_weights_is_not_taken_for_a_fine_tuned_one(done):
    for key in ("init.source", "checkpoint.resume_from"):
        refused(done, "began from new weights", {key: "demo", "train.steps": 30})


@pytest.mark.parametrize("settings", [{}, ON_A_DRIVE])
def test_a_trainer_whose_folder_is_replaced_writes_there_no_more_and_keeps_its_state(place, fake_finished, settings):
    place.train_here(settings | {"train.steps": 4})
    theirs = {}

    def replace_the_folder():
        shutil.rmtree(place.run)
        shutil.copytree(fake_finished.run, place.run)
        theirs.update(place.files())

    with pytest.raises(stylegan.StyleGANError, match="has been deleted, moved or unmounted") as failure:
        place.train_here(settings, callbacks=[At({5: replace_the_folder})])
    ours = {path for path, content in place.files().items() if theirs.get(path) != content}
    assert failure.value.exit_status == 1 and ours <= {place.run / "report.html"}  # That one has its own thread.
    if settings:
        assert len(Path("mnt/ck/record/metrics.jsonl").read_text().splitlines()) >= 4
    rescued = shlex.split(str(failure.value).partition("by adding ")[2].removesuffix("."))[1]
    place.train_here({"run_dir": rescued})
    assert leaves(Path(rescued, "checkpoints/ckpt_20.pickle")) == leaves(fake_finished.checkpoint(20))


def test_metrics_that_are_deleted_here_are_not_lost_in_the_store(place):
    place.train_here(ON_A_DRIVE | {"train.steps": 4})
    place.train_here(ON_A_DRIVE | {"train.steps": 8}, callbacks=[At({5: (place.run / "metrics.jsonl").unlink})])
    place.train_here(ON_A_DRIVE | {"train.steps": 9})
    assert [row["step"] for row in place.rows()] == [1, 2, 3, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("change", "is_old"), [(shutil.copytree, False), (shutil.move, False), (shutil.copytree, True)]
)
def test_a_store_inside_a_run_folder_goes_along_with_it(place, change, is_old):
    place.train_here({"run_dir": "a", "checkpoint.dir": "a/ck", "train.steps": 4})
    as_the_last_release(*["a", "a/ck"] * is_old)
    change("a", "b")
    original, config = contents(Path("a")), Path("b/config.yaml").read_text()
    assert read_network("b")["step"] == 4
    with fake.faking():
        stylegan.train(stylegan.load_config("b/config.yaml", {"train.steps": 6, "train.lr": 0.01}))
        Path("kept.yaml").write_text(config)
        stylegan.train(stylegan.load_config("kept.yaml", {"run_dir": "b", "train.steps": 8}))
    assert steps_in("b")[-1] == steps_in("b/ck")[-1] == 8 and contents(Path("a")) == original


def test_a_copy_is_refused_the_store_of_its_original_until_that_has_gone(place):
    place.train_here(ON_A_DRIVE | {"run_dir": "a", "train.steps": 4})
    shutil.copytree("a", "b")
    refused(place, "training b would change that run", ON_A_DRIVE | {"run_dir": "b"})
    shutil.rmtree("a")
    assert place.train_here(ON_A_DRIVE | {"run_dir": "b", "train.steps": 5}).finished


def test_a_folder_whose_store_has_gone_to_another_run_does_not_give_that_runs_weights(place):
    place.train_here(ON_A_DRIVE | {"run_dir": "a", "train.steps": 2})
    shutil.rmtree("mnt")
    place.train_here(ON_A_DRIVE | {"run_dir": "b", "train.steps": 2, "seed": 1})
    with pytest.raises(stylegan.InputError, match="no longer holds the run of"):
        read_network("a")


def test_a_finished_run_follows_its_checkpoints_to_a_new_place(done):
    (done.run / "checkpoints").rename("moved")
    assert done.train_here({"checkpoint.dir": "moved"}).finished and read_network(done.run)["step"] == 20


def test_a_finished_run_is_finished_only_for_its_own_data_and_values(done, caplog):
    refused(done, "nowhere", {"data.path": "nowhere"})
    refused(done, r"ended at step 20, but with other values:\s+seed", {"seed": 1})
    Path("images/rose/01.png").rename("images/rose/renamed.png")
    Path("images/rose/03.png").unlink()
    assert done.train_here().finished and "(22 then, 21 now)" in caplog.text
    refused(done, "Other data is another run", {"data.path": other_photos("images")})


def test_data_is_told_apart_for_a_checkpoint_of_the_last_release_too(place, monkeypatch):
    with monkeypatch.context() as patch:
        to_dict = DatasetInfo.to_dict
        patch.setattr(DatasetInfo, "to_dict", lambda info: to_dict(info) | {"sketch": []})
        place.train_here({"train.steps": 2})
    refused(place, "Other data is another run", {"data.path": other_photos("other")})
    Path("images/rose/01.png").unlink()
    assert place.train_here({"train.steps": 2}).finished

    (place.run / "samples/reals.png").unlink()
    refused(place, "If they are mostly the same, pass --go-back-to 2")
    assert place.train_here({"train.steps": 3}, go_back_to=2).finished


def test_the_command_that_other_data_is_refused_with_fine_tunes(done, capsys):
    before = done.files()
    with fake.faking():
        assert main(["train", "--config", "tiny.yaml", "--data.path", other_photos("other"), "--train.steps", "1"]) == 2
        words = shlex.split(capsys.readouterr().err.splitlines()[-1])
        assert main(words[words.index("train") :]) == 0
    assert read_checkpoint(f"{done.run}-tuned")["meta"]["parent"]["step"] == 20 and done.files() == before


def test_a_call_from_python_is_told_the_call_that_fine_tunes(done):
    message = refused(done, "Other data", {"data.path": other_photos("other"), "train.steps": 1})
    with fake.faking():
        tuned = eval(message.splitlines()[-1]).run_dir
    assert read_checkpoint(tuned)["meta"]["parent"]["step"] == 20


def test_a_config_file_does_not_take_back_the_retention_that_a_flag_has_set(place):
    Path("tiny.yaml").write_text(Path("tiny.yaml").read_text() + "checkpoint: {keep: 1, every_steps: 1}\n")
    with fake.faking():
        for flags, saved in ("3 --checkpoint.keep 9", [1, 2, 3]), ("4", [1, 2, 3, 4]), ("5 --checkpoint.keep 1", [5]):
            assert main(["train", "--config", "tiny.yaml", "--train.steps", *flags.split()]) == 0
            assert place.steps_saved() == saved


def test_retention_stays_as_it_was_last_set_and_spares_what_the_user_has_protected(place):
    often = {"checkpoint.every_steps": 1, "log.preview_steps": 2}
    place.train_here(often | {"checkpoint.keep": 100, "train.steps": 8})
    as_the_last_release(place.run, place.run / "checkpoints")
    place.train_here(often | {"train.steps": 9})
    place.train_here(often | {"train.steps": 10})
    assert place.steps_saved() == list(range(1, 11))

    (protected := place.run / "checkpoints/protected").mkdir()
    for step in (3, 8):  # The trainer protects the second too, for a while.
        place.checkpoint(step).rename(protected / f"ckpt_{step}.pickle")
    place.train_here(often | {"checkpoint.keep": 2, "train.steps": 34, "checkpoint.every_steps": 4})
    assert steps_in(place.run) == [3, 8, 16, 32, 34]


@pytest.mark.parametrize("settings", [{}, ON_A_DRIVE])
def test_a_run_that_has_blown_up_is_never_finished_and_gives_its_last_healthy_state(place, caplog, settings):
    place.train_here(settings | {"train.steps": 4})
    ruinous = settings | {"train.steps": 7, "train.lr": 2.5}
    messages = set()
    for retry in (ruinous, ruinous, settings | {"train.steps": 4}, *[ruinous | {"run_dir": "new"}] * bool(settings)):
        with pytest.raises(stylegan.StyleGANError, match=r"has diverged(?s:.*)go_back_to=4") as failure:
            place.train_here(retry)
        messages.add((failure.value.exit_status, str(failure.value)))
    assert len(messages) == 1 and failure.value.exit_status == 1

    store = settings.get("checkpoint.dir", place.run / "checkpoints")
    assert read_network(place.run)["step"] == read_network(store)["step"] == 4
    assert "Taking its last healthy state, of step 4" in caplog.text and read_network(f"{place.run}:7")["step"] == 7
    assert main(["export", "--network", str(place.run), "--format", "safetensors", "--output", "g.safetensors"]) == 0
    assert read_network("g.safetensors")["step"] == 4


def test_a_blow_up_that_the_last_release_recorded_still_counts(done):
    ruinous = {"train.steps": 23, "train.lr": 2.5}
    with pytest.raises(stylegan.StyleGANError, match="has diverged"):
        done.train_here(ruinous)
    as_the_last_release(done.run, done.run / "checkpoints")
    with (done.run / "events.jsonl").open("a") as events:
        print(json.dumps({"kind": "warning", "step": 23, "topic": "divergence", "message": "It blew up."}), file=events)
    with pytest.raises(stylegan.StyleGANError, match=r"It blew up\..*--go-back-to 20"):
        done.train_here(ruinous)
    assert read_network(done.run)["step"] == 20


def test_a_run_with_no_checkpoint_yet_is_sampled_from_its_newest_snapshot(done):
    for checkpoint in done.run.rglob("ckpt_*.pickle"):
        checkpoint.unlink()
    assert read_network(done.run)["step"] == 20


@pytest.mark.parametrize(("step", "is_on_new_machines"), [(0, False), (4, False), (0, True), (4, True)])
def test_a_requeued_command_that_goes_back_continues_what_it_began(place, step, is_on_new_machines):
    settings = ON_A_DRIVE | {"checkpoint.keep": 9}
    place.train_here(settings | {"train.steps": 8})
    command, taken = settings | {"train.lr": 0.001, "train.steps": 12}, []
    stops = At({6: lambda: signal.raise_signal(signal.SIGTERM)})
    with pytest.raises(stylegan.Stopped):
        place.train_here(command, go_back_to=step, callbacks=[stops])
    for _ in range(2):
        if is_on_new_machines:
            shutil.rmtree(place.run)
        steps = At({each: lambda each=each: taken.append(each) for each in range(13)})
        assert place.train_here(command, go_back_to=step, callbacks=[steps]).finished
    assert taken == list(range(7, 13)) and len(list(Path("mnt/ck").glob("superseded-*"))) == 1
    assert len(Path("mnt/ck/record/superseded/metrics-1.jsonl").read_text().splitlines()) == 8


def test_the_same_flag_starts_over_again_for_other_values_or_other_data(place):
    changes = {}, {"train.lr": 0.001}, {}, {"data.path": other_photos("other")}
    for change in changes:
        place.train_here(change | {"train.steps": 2}, go_back_to=0)
    assert len(list(place.run.glob("checkpoints/superseded-*"))) == len(changes) - 1


@pytest.mark.parametrize("go_back_to", [None, 20])
def test_the_old_command_does_not_bring_back_the_values_that_blew_up(done, go_back_to):
    old = {"train.steps": 40, "train.lr": 2.5}
    with pytest.raises(stylegan.StyleGANError, match="has diverged"):
        done.train_here(old, go_back_to=go_back_to)
    done.train_here({"train.steps": 22, "train.lr": 0.0025}, go_back_to=20)
    refused(done, "train.lr 2.5, with which the run .* diverged.*--go-back-to 22", old, go_back_to=go_back_to)
    with pytest.raises(stylegan.StyleGANError, match="has diverged"):
        done.train_here(old, go_back_to=22)


class Hanging:
    """A mount whose every call waits, from `hang` until the test ends."""

    def __init__(self, monkeypatch):
        self.answers = threading.Event()
        self.answers.set()
        self.hang = self.answers.clear
        for name in ("names", "open", "write"):
            monkeypatch.setattr(stores.DiskStore, name, self.waiting(getattr(stores.DiskStore, name)))

    def waiting(self, call):
        def wait_and_fail(store, *arguments):
            if store.root.endswith("mnt/ck") and not self.answers.is_set():
                assert self.answers.wait(60), "The trainer has waited for the mount."
                raise OSError(errno.EIO, "Input/output error")
            return call(store, *arguments)

        return wait_and_fail


@pytest.mark.parametrize("moment", ["start", "evaluation", "blow-up"])
def test_a_mount_that_hangs_has_a_time_limit(place, monkeypatch, moment):
    place.train_here(ON_A_DRIVE | {"train.steps": 2})
    mount = Hanging(monkeypatch)
    settings, status, reason = {
        "start": ({"checkpoint.timeout_seconds": 0.05}, 75, "has not answered"),
        "evaluation": ({"eval.every_steps": 4, "eval.samples": 16}, 75, "saved as .*unsent/ckpt_4"),
        "blow-up": ({"train.lr": 2.5, "train.steps": 40}, 1, "go_back_to=2"),
    }[moment]
    if moment == "start":
        mount.hang()
    settings = ON_A_DRIVE | {"checkpoint.timeout_seconds": 1, "train.steps": 4} | settings
    try:
        with pytest.raises(stylegan.StyleGANError, match=reason) as failure:
            place.train_here(settings, callbacks=[At({3: mount.hang})])
    finally:
        mount.answers.set()
    assert failure.value.exit_status == status


@pytest.fixture
def windows(monkeypatch):
    """Windows's rule: a file that this process has open cannot be deleted, moved or replaced."""
    process = psutil.Process()

    def unless_open(change):
        def checked(*paths, **options):
            if {os.path.realpath(path) for path in paths} & {file.path for file in process.open_files()}:
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return change(*paths, **options)

        return checked

    for name in ("unlink", "rename", "replace"):
        monkeypatch.setattr(os, name, unless_open(getattr(os, name)))


def test_on_windows_every_checkpoint_arrives_and_rotates(place, fake_finished, windows, caplog):
    settings = ON_A_DRIVE | {"checkpoint.every_steps": 1, "log.preview_steps": 3, "checkpoint.snapshots": 2}
    for steps in (9, 20):
        place.train_here(settings | {"train.steps": steps})
    assert leaves("mnt/ck/ckpt_20.pickle") == leaves(fake_finished.checkpoint(20))
    assert not list(place.run.rglob("*.pickle")) and len(list(Path("mnt/ck").glob("ckpt_*"))) == 2
    assert not [record for record in caplog.records if record.levelname == "WARNING"]

    damaged = place.run / "unsent/ckpt_21.pickle"
    damaged.write_bytes(Path("mnt/ck/ckpt_20.pickle").read_bytes()[:-1])
    assert place.train_here(settings | {"train.steps": 19}, go_back_to=19).finished and not damaged.exists()


def test_everything_that_a_run_writes_is_known_as_its_own(place):
    place.train_here(ON_A_DRIVE | {"train.steps": 6, "log.preview_steps": 2})
    place.train_here(ON_A_DRIVE | {"train.steps": 6}, go_back_to=4)
    for folder in (place.run, Path("mnt/ck")):
        written = {path.name for path in folder.iterdir()} - {".ckpt.lock"}
        assert run_entries([*written, "cat.png"]) == written
    assert run_entries(["samples", "config.yaml", "cat.png"]) == set()
