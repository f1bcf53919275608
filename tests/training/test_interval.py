"""A row of metrics.jsonl holds the means over its interval, however the run was cut up."""

import numpy as np
import pytest

import stylegan
from tests.fake import faking
from tests.tiny import Workplace


class StopAtSeven(stylegan.Callback):
    def on_step(self, step):
        if step == 7:
            self.run.request_stop()


def test_a_row_is_the_mean_of_its_steps_and_a_resume_within_the_interval_changes_nothing(tmp_path):
    each, whole, resumed = (Workplace(tmp_path / name) for name in ("each", "whole", "resumed"))
    with faking():
        each.train_here({"train.steps": 12})
        whole.train_here(settings := {"train.steps": 12, "log.every_steps": 5})
        resumed.train_here(settings, callbacks=[StopAtSeven()])
        assert resumed.steps_saved() == [7]
        resumed.train_here(settings)
    for name in ("signs/real", "loss/D"):
        steps = np.split([row[name] for row in each.rows()], [5, 10])
        assert [row[name] for row in whole.rows()] == pytest.approx([part.mean() for part in steps], rel=1e-6)
        assert steps[0].std() > 0.01
    assert resumed.rows() == whole.rows()
