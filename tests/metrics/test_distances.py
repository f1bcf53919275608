"""The scores are the published ones, for any number of samples."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from stylegan.metrics import distances, fid, kid, precision_recall, statistics
from tests.metrics import seeded


@pytest.mark.parametrize("case", ["few", pytest.param("many", marks=pytest.mark.slow)])
def test_kid_agrees_with_torch_fidelity(peers, case):
    assert kid(*seeded.features(case)) == pytest.approx(peers[f"kid/{case}"], rel=1e-5)


@pytest.mark.parametrize("case", seeded.FEATURE_SETS)
def test_fid_agrees_with_torch_fidelity(peers, case):
    assert fid(*seeded.features(case)) == pytest.approx(peers[f"fid/{case}"], rel=1e-6)


@pytest.mark.parametrize("tile", [2048, 137, 11])
def test_precision_and_recall_agree_with_torch_fidelity_however_the_work_is_cut(peers, monkeypatch, tile):
    monkeypatch.setattr(distances, "_TILE", tile)
    case = "few" if tile == 11 else "many"
    expected = peers[f"precision/{case}"], peers[f"recall/{case}"]
    assert precision_recall(*seeded.features(case)) == pytest.approx(expected, abs=1e-6)


def test_precision_and_recall_are_the_same_on_an_accelerators_path(peers, monkeypatch):
    monkeypatch.setattr(distances, "_array_library", lambda: jnp)
    expected = peers["precision/many"], peers["recall/many"]
    assert precision_recall(*seeded.features("many")) == pytest.approx(expected, abs=1e-6)


def test_fid_agrees_with_scipys_matrix_root():
    reals, fakes = (side.astype(np.float64) for side in seeded.features("many"))
    a, b = np.cov(reals.T), np.cov(fakes.T)
    expected = np.square(reals.mean(0) - fakes.mean(0)).sum() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert fid(reals, fakes) == pytest.approx(expected, rel=1e-9)


def test_a_set_is_perfect_against_itself_with_fewer_samples_than_dimensions():
    reals, _ = seeded.features("few")
    assert 0 <= fid(reals, reals) < 1e-9
    assert precision_recall(reals, reals) == (1, 1)


def test_a_generator_of_one_real_image_is_precise_and_recalls_that_image_alone():
    reals, _ = seeded.features("few")
    fakes = reals[:1].repeat(8, 0)
    expected = np.square(reals.mean(0) - reals[0]).sum() + reals.var(0, ddof=1).sum()
    assert fid(reals, fakes) == pytest.approx(expected, rel=1e-5)
    assert kid(reals, fakes) > kid(reals[:10], reals[10:])
    assert precision_recall(reals, fakes) == (1, 1 / len(reals))


def test_small_distances_between_large_features_are_kept():
    reals, fakes = seeded.features("many")
    assert precision_recall(reals + 1000, fakes + 1000) == pytest.approx(precision_recall(reals, fakes), abs=0.002)


def test_memory_does_not_grow_with_the_square_of_the_count(monkeypatch):
    monkeypatch.setattr(distances, "_TILE", 256)

    def peak(count):
        reals, fakes = np.random.RandomState(0).randn(2, count, 4).astype(np.float32)
        tracemalloc.start()
        try:
            fid(reals, fakes), precision_recall(reals, fakes)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < 2 * peak(500)


def test_a_large_set_counts_whole_for_fid_and_by_a_spread_of_rows_for_the_rest(monkeypatch):
    monkeypatch.setattr(statistics, "MOST_KEPT", 100)
    rows = np.random.RandomState(0).randn(1000, 3).astype(np.float32)
    rows[:, 0] = np.arange(1000)
    found = statistics.summarise(np.split(rows, [1, 300, 310]), 1000)
    np.testing.assert_allclose(found.mean, rows.mean(0, np.float64), rtol=1e-10)
    np.testing.assert_allclose(found.covariance, np.cov(rows.T), rtol=1e-10)
    kept = found.features[:, 0].astype(int)
    assert len(set(kept)) == 100 and set(kept // 200) == {0, 1, 2, 3, 4}
    np.testing.assert_array_equal(found.features, rows[kept])
