"""Drift is found both in a CPU's memory and by the checksums that an accelerator makes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stylegan import parallel
from stylegan.parallel import replicas


@pytest.fixture(params=[True, False], ids=["in memory", "by checksums"], autouse=True)
def place(request, monkeypatch):
    monkeypatch.setattr(replicas, "_is_in_host_memory", lambda leaf: request.param)


def pair(first, second):
    return jax.device_put(np.stack([first, second]), parallel.replicate(0).sharding)


def test_equal_replicas_of_every_kind_agree():
    leaves = [np.float32(np.nan), np.ones(3, bool), np.zeros((0, 2)), np.ones(3, jnp.bfloat16), jax.random.key(0)]
    assert parallel.drifted({"state": parallel.replicate(leaves), "step": 3}) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [([0, 1], [-0.0, 1]), ([1, 2], [2, 1]), ([1, 1], [-1, -1]), ([1, 1], [1, 1 + 2**-23])],
    ids=["a negative zero", "two swapped", "two signs", "the last bit"],
)
def test_the_least_difference_shows(first, second):
    first, second = np.float32(first), np.float32(second)
    assert parallel.drifted({"same": pair(first, first), "apart": pair(first, second)}) == ["apart"]
