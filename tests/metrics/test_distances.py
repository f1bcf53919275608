"""The scores are the published ones, for any number of samples."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from stylegan.metrics import density_coverage, distances, fid, kid, neighbours, precision_recall, statistics
from stylegan.metrics.estimates import Estimate, errors_from_parts, mean_of_repeats, trimmed_mean
from tests.metrics import seeded


@pytest.mark.parametrize("case", ["few", pytest.param("many", marks=pytest.mark.slow)])
def test_kid_agrees_with_torch_fidelity(peers, case):
    assert kid(*seeded.features(case)) == pytest.approx(peers[f"kid/{case}"], rel=1e-5)


@pytest.mark.parametrize("case", seeded.FEATURE_SETS)
def test_fid_agrees_with_torch_fidelity(peers, case):
    assert fid(*seeded.features(case)) == pytest.approx(peers[f"fid/{case}"], rel=1e-6)


@pytest.mark.parametrize("tile", [2048, 137, 11])
def test_the_four_neighbour_scores_agree_with_torch_fidelity_and_prdc_however_the_work_is_cut(peers, monkeypatch, tile):
    monkeypatch.setattr(neighbours, "_TILE", tile)
    case = "few" if tile == 11 else "many"
    expected = peers[f"precision/{case}"], peers[f"recall/{case}"]
    assert precision_recall(*seeded.features(case)) == pytest.approx(expected, abs=1e-6)
    expected = peers[f"density/{case}"], peers[f"coverage/{case}"]
    assert density_coverage(*seeded.features(case)) == pytest.approx(expected, abs=1e-6)


def test_precision_and_recall_are_the_same_on_an_accelerators_path(peers, monkeypatch):
    monkeypatch.setattr(neighbours, "_array_library", lambda: jnp)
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
    monkeypatch.setattr(neighbours, "_TILE", 256)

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


def draws(count, reals, fakes, shift):
    """Independent pairs of sets, with skewed features of falling variance, as a network's are."""
    rng, scales = np.random.RandomState(0), 2 / np.sqrt(np.arange(1, 25))
    for _ in range(count):
        yield rng.gamma(4, 0.5, (reals, 24)) * scales, (rng.gamma(4, 0.5, (fakes, 24)) + shift) * scales


@pytest.mark.parametrize("estimate", [distances.estimate_fid, distances.estimate_kid])
@pytest.mark.parametrize(("reals", "fakes", "shift"), [(80, 80, 0), (80, 80, 0.5), (16, 16, 0.2), (20, 200, 0.5)])
def test_a_stated_error_is_the_spread_over_new_draws_of_both_sets(monkeypatch, estimate, reals, fakes, shift):
    monkeypatch.setattr(distances, "_KID_SUBSETS", 10)
    values, errors = np.array([estimate(*sets) for sets in draws(100, reals, fakes, shift)]).T
    assert 1 / 1.5 < errors.mean() / values.std() < 1.5


@pytest.mark.parametrize("measure", [precision_recall, density_coverage])
def test_so_is_an_error_from_parts_of_the_sets(measure):
    spread = np.std([measure(*sets) for sets in draws(100, 80, 80, 0.4)], 0)
    ratios = np.mean([errors_from_parts(measure, *sets, iter) for sets in draws(5, 80, 80, 0.4)], 0) / spread
    assert np.all((ratios > 1 / 1.5) & (ratios < 1.5))


def test_repeats_shrink_only_the_part_of_the_error_that_is_due_to_the_samples():
    # The draws spread by 3, which leaves 4 of each one's error of 5 to the real images.
    repeats = [Estimate(value, 5) for value in (7, 10, 13)]
    assert mean_of_repeats(repeats) == pytest.approx((10, np.sqrt(4**2 + 3**2 / 3)))


def test_a_trimmed_mean_passes_over_outliers_and_knows_its_spread():
    sets = np.random.RandomState(0).exponential(size=(200, 500))
    sets[:, 0] = 1e9
    values, errors = np.array([trimmed_mean(each) for each in sets]).T
    assert values.mean() == pytest.approx(0.98, abs=0.02) and errors.mean() == pytest.approx(values.std(), rel=0.15)
