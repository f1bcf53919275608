import os
import shutil
import signal
import zlib

import numpy as np
import pytest
from PIL import Image

import stylegan.data.dataset
from stylegan.errors import StyleGANError
from tests.data.drawing import encoded, everything, load, python, shade, shades, write, write_zip
from tests.tiny import limiting_files

LEVELS = list(range(40))
SIZE = 512, 512  # Large enough that each image is a task of its own.

PRINT_SHADES = """
import sys
from tests.data.drawing import load, shades
print(shades(load(sys.argv[1])))
assert "jax" not in sys.modules
"""

# Decoding slows down from the 20th image on, so that a signal surely arrives in the middle.
SLOW_DECODE = """
import sys, time
import stylegan.data.cache_rows, stylegan.data.dataset, stylegan.data.threads
from tests.data.drawing import load

def slow_decode(content, target, decode=stylegan.data.dataset.decode):
    decoded = decode(content, target)
    if decoded.pixels.max() >= 20:
        time.sleep(0.5)
        print("slow")
    return decoded

stylegan.data.dataset.decode = slow_decode
stylegan.data.threads._MAX_THREADS = 2
stylegan.data.cache_rows._COMMIT_SECONDS = float(sys.argv[2])
load(sys.argv[1])
"""


@pytest.fixture
def photos(folder):
    return write(folder, {f"{level:02}.png": shade(level, SIZE, "L") for level in LEVELS})


@pytest.fixture
def decodes(monkeypatch):
    """Grows by one item for each image decoded in this process."""
    calls, decode = [], stylegan.data.dataset.decode
    monkeypatch.setattr(stylegan.data.dataset, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    return calls


def test_an_image_is_decoded_once_however_it_moves(photos, tmp_path, decodes):
    assert shades(load(photos)) == shades(load(photos)) == LEVELS
    moved = shutil.copytree(photos, tmp_path / "copy")
    (moved / "00.png").rename(moved / "renamed.png")
    write(moved, {"40.png": shade(40, SIZE, "L")})
    assert shades(load(moved)) == [*LEVELS[1:], 40, 0]
    assert len(decodes) == 41


def test_an_edit_is_seen_even_if_size_and_date_are_kept(folder):
    file = write(folder, {"a.png": shade(100, mode="L")}) / "a.png"
    before = file.stat()
    assert shades(load(folder)) == [100]
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # File times tick coarsely.
        file.write_bytes(shade(101, mode="L"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert shades(load(folder)) == [101]


def test_other_settings_never_get_stale_pixels(folder):
    write(folder, {"a.png": shade(50, (16, 8))})
    settings = [{}, {"fit": "pad"}, {"fit": "pad", "background": "black"}]
    assert [shades(load(folder, resolution=8, **keys)) for keys in settings] == [[50], [255], [0]]


@pytest.mark.parametrize(("stop", "commit_seconds"), [(signal.SIGKILL, 0), (signal.SIGINT, 1000)])
def test_a_stopped_first_decode_keeps_its_work(photos, decodes, stop, commit_seconds):
    with python(SLOW_DECODE, photos, commit_seconds) as process:
        assert process.stdout.readline().startswith("slow")
        process.send_signal(stop)
        assert process.stdout.read().count("slow") < 10
    assert process.returncode == -stop
    assert shades(load(photos)) == LEVELS
    assert 0 < len(decodes) <= 20


@pytest.mark.parametrize("suffix", ["index", "pixels"])
@pytest.mark.parametrize("damage", [None, lambda data: data[: len(data) // 2 + 7], lambda data: data + bytes(99)])
def test_a_torn_or_half_deleted_cache_mends_itself(photos, cache, decodes, suffix, damage):
    load(photos)
    [file] = cache.glob(f"images/*.{suffix}")
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    write(photos, {"0.png": shade(99, SIZE, "L")})
    assert shades(load(photos)) == [99, *LEVELS]
    decodes.clear()
    assert shades(load(photos)) == [99, *LEVELS]
    assert not decodes


def test_a_run_outlives_the_deletion_of_its_cache_and_its_files(photos, cache):
    dataset = load(photos)
    shutil.rmtree(cache)
    shutil.rmtree(photos)
    assert shades(dataset) == LEVELS


def test_processes_that_start_together_share_one_cache(photos, cache):
    processes = [python(PRINT_SHADES, photos) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [f"{LEVELS}\n"] * 3
    [pixels] = cache.glob("images/*.pixels")
    assert pixels.stat().st_size == len(LEVELS) * 512 * 512


def test_an_unwritable_cache_costs_one_warning(photos, cache, log):
    cache.write_text("a file where the folder should be")
    uncached = load(photos)
    assert shades(uncached) == LEVELS
    assert log.text.count("Set STYLEGAN_CACHE") == 1
    cache.unlink()
    assert uncached.info == load(photos).info


def test_a_disk_that_fills_costs_one_warning(photos):
    warning, result = python(limiting_files(3_000_000) + PRINT_SHADES, photos).communicate()[0].splitlines()
    assert "Cannot keep decoded images" in warning
    assert result == str(LEVELS)
    assert shades(load(photos)) == LEVELS


def test_the_cache_leaves_room_for_checkpoints(photos, cache, log, monkeypatch):
    nearly_full = shutil.disk_usage(photos)._replace(free=12_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    assert shades(load(photos)) == LEVELS
    assert "need 10 MB and room to spare, and 12 MB is free" in log.text
    assert sum(file.stat().st_size for file in cache.glob("images/*.pixels")) == 0


def test_a_dry_run_writes_nothing_and_tries_only_a_few_images(photos, cache, decodes):
    dataset = load(photos, write_cache=False)
    assert (len(dataset), dataset.info.width, len(decodes)) == (40, 512, 16)
    assert shades(dataset) == LEVELS
    assert not cache.exists()


def damage_some_rows(cache):
    [pixels] = cache.glob("images/*.pixels")
    with pixels.open("r+b") as file:
        file.seek(5 * 512 * 512 - 50_000)
        file.write(bytes(100_000))


def test_damaged_pixels_are_never_trained_on(photos, cache, decodes, log):
    dataset = load(photos)
    damage_some_rows(cache)
    decodes.clear()
    assert (everything(dataset) == np.reshape(LEVELS, (-1, 1, 1, 1))).all() and len(decodes) == 2
    assert (everything(load(photos)) == np.reshape(LEVELS, (-1, 1, 1, 1))).all()
    assert log.text.count("is damaged") == 1


@pytest.mark.parametrize("name", ["renamed.png", ".hidden"])
def test_a_damaged_row_is_not_replaced_by_another_image(photos, cache, name):
    dataset = load(photos)
    damage_some_rows(cache)
    (photos / "00.png").rename(photos / name)
    with pytest.raises(StyleGANError, match="have changed since the start"):
        everything(dataset)


def test_a_zip_that_is_rewritten_gives_its_new_images(folder):
    def with_its_crc(content):
        """All such contents have one CRC."""
        return content + zlib.crc32(content).to_bytes(4, "little")

    for level in 10, 20:
        image = with_its_crc(encoded(Image.new("L", (8, 8), level), "BMP"))
        assert shades(load(write_zip(folder / "a.zip", {"a.bmp": image}))) == [level]
