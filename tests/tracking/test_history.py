import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from stylegan.tracking.events import Events
from tests.tiny import environment
from tests.tracking.runs import FID, row


def fill(run, steps, changes=lambda step: None):
    run.metrics.write_text("".join(json.dumps(row(step, changes(step))) + "\n" for step in steps))


def test_a_kill_at_any_byte_leaves_each_step_once(run):
    fill(run, [10, 20, 30])
    whole = run.metrics.read_bytes()
    for size in range(whole.index(b"\n"), len(whole) + 1):
        run.metrics.write_bytes(whole[:size])
        run.history.continue_from(15)
        run.history.append(row(20))
        run.history.append(row(30))
        assert run.metrics.read_bytes() == whole


@pytest.mark.parametrize("step", [0, 1, 4321, 10_000])
def test_a_long_history_continues_from_any_step(run, step):
    fill(run, range(1, 10_001))
    run.history.continue_from(step)
    assert [each["step"] for each in run.rows()] == list(range(1, step + 1))


def test_a_long_history_is_sampled_evenly_and_loses_no_score(run):
    fill(run, range(1, 10_001), lambda step: {FID: 1 / step, "recall/x/4": 0.5} if step % 777 == 0 else None)
    steps = [each["step"] for each in run.history.sample(100)]
    assert (steps[0], steps[-1]) == (1, 10_000) and 80 < min(np.diff(steps)) <= max(np.diff(steps)) < 120
    assert [each["step"] for each in run.history.scored()] == list(range(777, 10_001, 777))
    assert run.history.last(2) == [row(9999), row(10_000)]


def test_scores_join_their_row_however_often_they_are_given(run):
    with run.start() as logger:
        logger.log(row(10))
        logger.amend(10, {FID: np.float32(3)})
        logger.amend(15, {FID: 2.0})
    once = run.metrics.read_bytes()
    with run.start(15) as logger:
        logger.amend(15, {FID: 2.0})
    assert run.metrics.read_bytes() == once
    assert run.rows() == [row(10, {FID: 3.0}), {"step": 15, FID: 2.0}]


def test_a_kill_while_scores_are_added_leaves_the_old_history(run):
    fill(run, [10, 20])
    # The kernel kills the process in the middle of the write that passes the limit.
    script = f"""
import pathlib, resource, signal
from stylegan.tracking.history import History
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({run.metrics.stat().st_size + 5},) * 2)
History(pathlib.Path({str(run.metrics)!r})).amend(20, {{{FID!r}: 1.5}})
"""
    assert subprocess.run([sys.executable, "-B", "-c", script], env=environment(1)).returncode == -signal.SIGXFSZ
    assert run.rows() == [row(10), row(20)]
    run.history.amend(20, {FID: 1.5})
    assert run.rows() == [row(10), row(20, {FID: 1.5})] and not list(run.path.glob(".*"))


def test_the_events_of_thousands_of_starts_keep_what_no_later_start_withdrew(run):
    lines = []
    for start in range(0, 300_000, 100):
        lines += [{"kind": "start", "step": start}]
        lines += [{"kind": "diversity", "step": step} for step in range(start + 10, start + 140, 10)]
    (run.path / "events.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (events := Events(run.path / "events.jsonl")).load()
    assert [event["step"] for event in events.of("diversity")] == list(range(10, 300_040, 10))
    assert len(events.of("start")) == 3000
