"""`stylegan inspect` shows each checkpoint's score."""

import json
import shutil
from pathlib import Path

import pytest

import stylegan
from stylegan.checkpoint import Checkpointer
from stylegan.cli import main
from stylegan.explorer.collection import Collection
from stylegan.explorer.snapshots import Snapshots
from stylegan.explorer.studio import Studio
from stylegan.explorer.view import View

FID, KID = "fid/inception/100", "kid/inception/100"


@pytest.fixture
def inspect(capsys):
    """On a run whose steps 10 and 20 were scored. A checkpoint is saved before its own evaluation."""
    evaluation = {"step": 10, "best": {"name": FID, "score": 12.5, "step": 10, "data": ""}}
    with Checkpointer("run/checkpoints") as checkpointer:
        checkpointer.save(10, {"evaluation": evaluation}, name="best")
        for step in (20, 25):
            checkpointer.save(step, {"evaluation": evaluation})
    rows = [{"step": 10, FID: 12.5, KID: 0.25}, {"step": 20, FID: 14, KID: 0.5}, {"step": 25, "loss/G": 1}]
    Path("run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(*arguments):
        assert main(["inspect", *arguments]) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ["run", "run/checkpoints"])
def test_a_run_is_listed_with_a_column_a_score(inspect, name):
    table = [line.split() for line in inspect(name).splitlines()[1:5]]
    assert [(row[1], *row[-2:]) for row in table] == [
        ("step", FID, KID),
        ("25", "-", "-"),
        ("20", "14", "0.5"),
        ("10", "12.5", "0.25"),
    ]


def test_one_checkpoint_shows_its_own_score_and_not_the_best_so_far(inspect):
    assert f"{FID} 12.5\n{KID} 0.25\n" in inspect("run:best")
    for name in ("run:20", "run/checkpoints/ckpt_20.pickle"):
        assert json.loads(inspect(name, "--json"))["scores"] == {FID: 14, KID: 0.5}
    assert json.loads(inspect("run:25", "--json"))["scores"] == {}


def test_the_best_checkpoint_keeps_its_score_away_from_its_run(inspect):
    shutil.copy("run/checkpoints/ckpt_best.pickle", "best.pickle")
    assert json.loads(inspect("best.pickle", "--json"))["scores"] == {FID: 12.5}


def test_the_explorer_lists_each_step_with_its_first_score(inspect, trained):
    captions = Snapshots("run:best", trained.generator).captions()
    assert list(captions.values()) == ["Step 10 · fid 12.5 · best", "Step 20 · fid 14", "Step 25"]


def test_the_explorer_draws_a_step_of_which_only_a_snapshot_is_left(fake_workplace, tmp_path):
    fake_workplace.train_here({"log.preview_steps": 5})
    run = str(fake_workplace.run)
    studio = Studio(Snapshots(run, stylegan.load(run)), Collection(tmp_path))
    step = next(step for step in studio.snapshots.captions() if step not in fake_workplace.steps_saved())
    assert f"{run}:{step}" in studio.picture(step, View()).command
