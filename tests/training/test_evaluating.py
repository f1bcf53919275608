"""Evaluation inside a run changes nothing in it, keeps the best checkpoint, and survives kills."""

import signal

import pytest

import stylegan
from stylegan.checkpoint import Checkpointer, read_checkpoint
from stylegan.config.metrics import describe_copy_check
from stylegan.interop import read_network
from stylegan.training.evaluating import unbeaten_best
from tests.fake import cheap_features
from tests.tiny import Workplace, leaves

FLAGS = "--eval.every_steps", 6, "--eval.features", "dinov2-small", "--eval.samples", 4, "--eval.metrics", "fid,kid"
OVERRIDES = {key[2:]: value for key, value in zip(FLAGS[::2], FLAGS[1::2], strict=True)}
FID = "fid/dinov2-small/4"


def scores(place):
    return {row["step"]: row[FID] for row in place.rows() if FID in row}


def test_feature_weights_that_are_missing_are_found_before_training(workplace):
    with pytest.raises(stylegan.InputError, match=r"nowhere\.pth"):
        workplace.train_here({"eval.every_steps": 5, "eval.weights": "nowhere.pth"})
    assert not workplace.run.exists()


def test_a_run_can_end_with_a_copy_check_that_is_done_once_and_keeps_no_best(fake_workplace, caplog):
    caplog.set_level("INFO")
    assert fake_workplace.train_here({"eval.copy_check": True}).finished
    (row,) = [row for row in fake_workplace.rows() if describe_copy_check(row)]
    assert row["step"] == 20 and describe_copy_check(row) in " ".join(caplog.messages[-6:])
    assert describe_copy_check(row) in (fake_workplace.run / "report.html").read_text()
    assert (fake_workplace.run / "samples/nearest-pairs.png").exists() and not fake_workplace.checkpoint(
        "best"
    ).exists()
    caplog.clear()
    assert fake_workplace.train_here({"eval.copy_check": True}).finished and "Copy check" not in caplog.text


def best(name, score, **stored_by_an_earlier_release):
    return {"name": f"{name}/inception/50000", "score": score, "step": 5, **stored_by_an_earlier_release}


@pytest.mark.parametrize(
    ("held", "candidate", "stays"),
    [
        (best("fid", 10), best("fid", 11), True),
        (best("fid", 10), best("fid", 10), True),
        (best("fid", 10), best("fid", 9), False),
        (best("recall", 0.5), best("recall", 0.4), True),
        (best("recall", 0.5), best("recall", 0.6), False),
        (best("kid", 0.01), best("fid", 11), False),
        (best("fid", 10, data="before a photo was renamed"), best("fid", 11), True),
        (best("coverage", 0.5), best("coverage", 0.4), True),
    ],
)
def test_the_best_file_stays_until_it_is_beaten_whatever_the_run_remembers(tmp_path, held, candidate, stays):
    with Checkpointer(tmp_path) as checkpoints:
        checkpoints.save(5, {"evaluation": {"best": held}}, name="best", required=True)
        for remembered in (None, best("fid", 99), held):
            assert unbeaten_best(candidate, remembered, checkpoints) == (held if stays else None)


def test_a_best_file_that_has_gone_is_replaced_with_a_warning(tmp_path, caplog):
    assert unbeaten_best(best("fid", 11), best("fid", 10), Checkpointer(tmp_path)) is None
    assert "of step 5, has been moved or damaged" in caplog.text


def test_an_evaluation_that_outlasts_every_start_is_left_out_in_the_end(fake_resumable, caplog):
    saved = read_checkpoint(fake_resumable.run)
    entries = {name: entry for name, entry in saved.items() if name not in ("format_version", "step", "meta")}
    with Checkpointer(fake_resumable.run / "checkpoints") as checkpoints:
        checkpoints.save(20, entries | {"evaluation": {"stops": 4}})
    overrides = OVERRIDES | {"train.max_minutes": 1e-6}
    with pytest.raises(stylegan.Stopped):
        fake_resumable.train_here(overrides)
    fake_resumable.train_here(overrides)
    assert "stopped 5 times, so it is left out" in caplog.text and scores(fake_resumable) == {}


def test_evaluation_adds_scores_and_a_best_checkpoint_and_changes_nothing_else(tmp_path, finished):
    with cheap_features():
        (evaluated := Workplace(tmp_path)).train_here(OVERRIDES)
    assert list(scores(evaluated)) == [6, 12, 18, 20]
    assert [{k: v for k, v in row.items() if "dinov2" not in k} for row in evaluated.rows()] == finished.rows()
    state = {path: leaf for path, leaf in leaves(evaluated.checkpoint(20)).items() if "evaluation" not in path}
    assert state == leaves(finished.checkpoint(20))

    step = min(scores(evaluated), key=scores(evaluated).get)
    assert read_network(f"{evaluated.run}:best")["step"] == step and evaluated.steps_saved() == [18, 20]
    assert read_checkpoint(evaluated.run)["evaluation"]["best"]["score"] == scores(evaluated)[step]


@pytest.mark.slow
def test_a_run_killed_three_times_and_stopped_once_ends_with_the_same_history_best_and_weights(tmp_path):
    evaluated, workplace = Workplace(tmp_path / "unbroken", fake=True), Workplace(tmp_path / "killed", fake=True)
    assert evaluated.train(*FLAGS)[0] == 0
    moments = [
        (signal.SIGKILL, lambda: workplace.checkpoint(6).exists()),  # in the first evaluation
        (signal.SIGKILL, lambda: len(workplace.rows()) > 8),  # with rows that no checkpoint has
        (signal.SIGTERM, lambda: workplace.checkpoint(12).exists()),
        (signal.SIGKILL, lambda: workplace.checkpoint(20).exists()),  # trained to the end, but not yet scored
    ]
    for number, has_come in moments:
        with workplace.training(*FLAGS) as trainer:
            trainer.read_until("Compiling for")
            trainer.wait_until(has_come)
            trainer.send_signal(number)
            assert trainer.finish()[0] == (75 if number == signal.SIGTERM else -number)
        if number == signal.SIGTERM:
            assert list(scores(workplace)) == [6], "It should not have waited for the evaluation to end."

    assert workplace.train(*FLAGS)[0] == 0
    assert workplace.rows() == evaluated.rows()
    for name in (20, "best"):
        assert leaves(workplace.checkpoint(name)) == leaves(evaluated.checkpoint(name))
    before = workplace.files()
    assert workplace.train_here(OVERRIDES).finished and workplace.files() == before
