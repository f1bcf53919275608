"""The cache stays within its limit, and never loses what a live process needs."""

import gc
import os

import pytest

from stylegan.errors import InputError
from tests.data.drawing import load, python, shade, shades, write

SET_BYTES = 4 * 256 * 256
HOLD = """
import sys, time
from tests.data.drawing import load
dataset = load(sys.argv[1])
print("open")
time.sleep(600)
"""


@pytest.fixture
def sets(tmp_path, monkeypatch):
    """Four data sets, of which the cache has room for two."""
    monkeypatch.setenv("STYLEGAN_CACHE_GB", str(2.5 * SET_BYTES / 1e9))
    images = [{f"{n}.png": shade(10 * number + n, (256, 256), "L") for n in range(4)} for number in range(4)]
    return [write(tmp_path / str(number), files) for number, files in enumerate(images)]


def cached(cache):
    """The data sets in the cache, known by their first pixel."""
    return sorted(path.read_bytes()[0] // 10 for path in cache.glob("images/*.pixels"))


def use(*paths):
    for path in paths:
        load(path)
        gc.collect(0)


def test_the_least_recently_used_data_set_goes(sets, cache):
    use(sets[0], sets[1], sets[0], sets[2])
    assert cached(cache) == [0, 2]


def test_what_a_live_process_uses_stays_until_it_dies(sets, cache):
    with python(HOLD, sets[0]) as process:
        try:
            assert process.stdout.readline() == "open\n"
            here = load(sets[1])
            use(sets[2], sets[3])
            assert cached(cache) == [0, 1, 3] and shades(here) == [10, 11, 12, 13]
        finally:
            process.kill()
    use(sets[3])
    assert cached(cache) == [1, 3]


def test_old_downloads_and_programs_go_but_never_a_file_that_is_not_ours(sets, cache):
    ours = f"downloads/{'a' * 32}", f"xla/jit_step-{'b' * 64}-cache", "images/8x8x3-0123456789abcdef.pixels"
    others = "images/holiday.jpg", "downloads/thesis.pdf"
    write(cache, dict.fromkeys([*ours, *others, f"statistics/{'c' * 32}.bin"], bytes(3 * SET_BYTES)))
    for name in *ours, *others:
        os.utime(cache / name, (0, 0))
    use(sets[0])
    assert [name for name in (*ours, *others) if (cache / name).exists()] == list(others)
    assert any(cache.glob("statistics/*")), "another process may be about to read what it has just written"


def test_the_pixels_of_a_deleted_photo_go_once_no_run_needs_them(sets, cache, monkeypatch):
    running = load(sets[1])
    (sets[1] / "0.png").unlink()
    monkeypatch.setattr("stylegan.data.dataset.decode", None)
    use(sets[1])
    [pixels] = cache.glob("images/*.pixels")
    assert set(pixels.read_bytes()) == {10, 11, 12, 13}
    del running
    assert shades(load(sets[1])) == [11, 12, 13] and set(pixels.read_bytes()) == {11, 12, 13}


def test_a_limit_that_is_no_number_is_refused(sets, monkeypatch):
    monkeypatch.setenv("STYLEGAN_CACHE_GB", "20GB")
    with pytest.raises(InputError, match="STYLEGAN_CACHE_GB is '20GB'"):
        load(sets[0])
