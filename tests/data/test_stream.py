import itertools
import threading

import numpy as np
import pytest

from stylegan.data import Batch, batches
from stylegan.errors import InputError
from tests.data.drawing import load, shade, write


@pytest.fixture
def numbered(folder):
    """Image n is n on its left and 255 on its right, and its class is n modulo 3."""

    def numbered(count):
        images = np.full((count, 8, 8, 3), 255, np.uint8)
        images[:, :, :4] = np.arange(count).reshape(-1, 1, 1, 1)
        np.savez(folder / f"{count}.npz", images=images, labels=np.arange(count) % 3)
        return load(folder / f"{count}.npz")

    return numbered


def take(dataset, count, *, seed=0, start=0, batch=4, mirror=True, **options):
    with batches(dataset, seed=seed, start=start, batch=batch, mirror=mirror, **options) as stream:
        return Batch(*map(np.concatenate, zip(*itertools.islice(stream, count), strict=True)))


def numbers(samples):
    return samples.images.min((1, 2, 3))


def flipped(samples):
    return samples.images[:, 0, 0, 0] == 255


def test_each_epoch_is_a_fresh_permutation_with_its_labels(numbered):
    samples = take(numbered(20), 10, batch=6)
    epochs = numbers(samples).reshape(3, 20)
    assert (np.sort(epochs) == np.arange(20)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3
    np.testing.assert_array_equal(samples.labels, np.eye(3, dtype=np.float32)[numbers(samples) % 3], strict=True)


def test_another_seed_shares_no_epoch(numbered):
    dataset = numbered(20)
    epochs = [numbers(take(dataset, 3, batch=20, seed=seed)).reshape(3, 20) for seed in (0, 1, -1)]
    assert len(np.unique(np.concatenate(epochs), axis=0)) == 9


@pytest.mark.parametrize("origin", [0, 10**15])
@pytest.mark.parametrize(("start", "batch"), [(0, 1), (7, 3), (13, 32)])
def test_a_sample_does_not_depend_on_the_start_or_the_batch_size(numbered, origin, start, batch):
    dataset = numbered(10)
    whole = take(dataset, 20, start=origin)
    for part, expected in zip(take(dataset, 2, start=origin + start, batch=batch), whole, strict=True):
        np.testing.assert_array_equal(part, expected[start : start + 2 * batch])


def test_a_host_loads_only_its_places_in_the_global_batch(numbered):
    dataset = numbered(10)
    images, labels, fake_labels = take(dataset, 3, start=5, batch=8)
    own = np.isin(np.arange(24) % 8, [2, 3, 6, 7])
    share = take(dataset, 3, start=5, batch=8, places=[2, 3, 6, 7])
    for part, expected in zip(share, (images[own], labels[own], fake_labels), strict=True):
        np.testing.assert_array_equal(part, expected)
    with pytest.raises(ValueError, match="from batches of 8"):
        take(dataset, 1, batch=8, places=[7, 8])


@pytest.mark.parametrize("count", [1, 3])
def test_fewer_images_than_a_batch(numbered, count):
    assert np.bincount(numbers(take(numbered(count), 1, batch=12))).tolist() == [12 // count] * count


def test_mirroring_flips_half_of_the_samples_and_changes_nothing_else(numbered):
    dataset = numbered(10)
    plain, mirrored = (take(dataset, 1, batch=2000, mirror=mirror) for mirror in (False, True))
    flips = flipped(mirrored)
    assert not flipped(plain).any()
    assert all(0.35 < flips[numbers(plain) == number].mean() < 0.65 for number in range(10))
    np.testing.assert_array_equal(mirrored.images[flips], plain.images[flips, :, ::-1])
    np.testing.assert_array_equal(mirrored.images[~flips], plain.images[~flips])


def test_fake_labels_follow_the_data_independently_of_each_other_and_of_the_real_one(numbered):
    samples = take(numbered(4), 1, batch=8000)
    shares = np.array([0.5, 0.25, 0.25])
    for one, other in itertools.combinations([samples.labels, *samples.fake_labels.swapaxes(0, 1)], 2):
        np.testing.assert_allclose(one.T @ other / 8000, np.outer(shares, shares), atol=0.02)


def test_without_labels_they_have_no_width(folder):
    samples = take(load(write(folder, {"a.png": shade(1)})), 1)
    assert (samples.labels.shape, samples.fake_labels.shape) == ((4, 0), (4, 3, 0))


def test_the_stream_that_saved_runs_depend_on_never_changes(numbered):
    samples = take(numbered(10), 3, seed=7, start=1234)
    assert numbers(samples).tolist() == [0, 1, 2, 8, 5, 9, 8, 2, 1, 9, 5, 0]
    assert np.flatnonzero(flipped(samples)).tolist() == [3, 4, 6, 10]
    assert samples.fake_labels[:3].argmax(-1).tolist() == [[0, 1, 2], [0, 0, 0], [1, 0, 2]]


def test_closing_ends_the_background_thread(numbered):
    dataset, before = numbered(10), set(threading.enumerate())
    with batches(dataset, seed=0, start=0, batch=4, mirror=False) as stream:
        next(stream)
        [thread] = set(threading.enumerate()) - before
    thread.join(60)
    assert not thread.is_alive()


def test_a_failure_in_the_background_reaches_the_trainer(folder):
    dataset = load(write(folder, {"a.png": shade(1)}), write_cache=False)
    (folder / "a.png").unlink()
    with pytest.raises(InputError, match=r"Cannot read a\.png"):
        take(dataset, 1)
