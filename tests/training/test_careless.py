"""A few of the sequences of `python -m tests.careless`."""

import collections

from tests.careless.user import play


def test_a_careless_user_loses_nothing():
    counts = collections.Counter()
    for seed in range(3):
        play(seed, counts)
    assert all(counts[outcome] for outcome in ("finished", "refused", "killed"))
