import io
import math
import resource
import sys

import pytest
from rich.console import Console

from stylegan.tracking.display import Display
from stylegan.tracking.variety import Variety
from tests.tracking.runs import FID, pictures, row


def test_an_event_that_a_kill_cut_short_spoils_no_other(run):
    with run.start():
        pass
    with (run.path / "events.jsonl").open("a") as events:
        events.write('{"kind": "sta')
    for step in (0, 10):
        with run.start(step):
            pass
    assert run.page().text.count("UTC") == 1 + 3


def test_a_full_disk_costs_one_warning_and_no_row(run, caplog, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with run.start() as logger:
        run.preview(logger, 10, pictures(1))
        logger.log(row(10))
        resource.setrlimit(resource.RLIMIT_FSIZE, (run.metrics.stat().st_size + 5, limits[1]))
        try:
            logger.amend(10, {FID: 1.0})
            logger.log(row(20))
            logger.measured(20, Variety(), is_healthy=True)
            logger.saved()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        logger.log(row(30))
    assert len(caplog.records) == 1 and "Training goes on" in caplog.text
    assert run.rows() == [row(10), row(20), row(30)] and "step 30 of" in run.page().text


def test_a_figure_that_is_not_finite_is_left_out_of_its_row(run):
    with run.start() as logger:
        logger.log(row(10, {"loss/pl": math.nan}))
        logger.amend(10, {FID: math.inf})
    assert run.rows() == [row(10)]


def test_trackers_are_off_by_default_and_never_imported_by_the_trainer(run):
    before = set(sys.modules)
    with run.start() as logger:
        logger.log(row(10))
    assert {path.name for path in run.path.iterdir()} == {"events.jsonl", "metrics.jsonl", "report.html", "samples"}
    assert not {"wandb", "tensorboardX"} & (set(sys.modules) - before)


@pytest.mark.parametrize("augmenting", [False, True])
def test_the_bar_and_all_figures_fit_in_80_columns(augmenting):
    display, screen = Display(0, 781_250), Console(file=io.StringIO(), width=80, force_terminal=True)
    display.show(row(781_000, {"augment/p": 0.25} if augmenting else None), seconds_left=200_000)
    screen.print(display)
    shown = screen.file.getvalue()
    assert shown.count("━") >= 30 and shown.count("\n") == 2
    assert all(part in shown for part in ("781000/781250", "7810.0 kimg", "D 1.25", "2 days, 7:33:20 left"))
    assert ("p 0.250" in shown) == augmenting
