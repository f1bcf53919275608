"""A run goes on reading its data as it did when it began, whichever release began it."""

import numpy as np
import pytest
import xxhash
from PIL import Image

from stylegan.config.stored_data import migrated_data
from stylegan.data import DatasetInfo
from stylegan.errors import InputError
from tests.data.drawing import encoded, everything, load, npy, shade, write

RAMP = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
GRAIN = (np.arange(5 * 28 * 28) * 37 % 151 + 100).astype(np.uint8).reshape(5, 28, 28)


def tiff(values, *more):
    return encoded(Image.fromarray(values), "TIFF", save_all=True, append_images=list(map(Image.fromarray, more)))


def shades_in(*folders):
    return {f"{name}/{level}.png": shade(level) for level, name in enumerate(folders)}


def pngs(form, images):
    return {form.format(number): encoded(Image.fromarray(image)) for number, image in enumerate(images)}


DATA = {
    "splits": shades_in("train2017", "val2017"),
    "doubled": shades_in("seg_train/seg_train/sea", "seg_train/seg_train/sky", "seg_test/seg_test/sea"),
    "table": shades_in("cat", "dog") | {"metadata.csv": b"file_name,label\ncat/0.png,dog\ndog/1.png,cat"},
    "dark array": {"a.npy": npy(RAMP[None] * 20)},
    "12 bits": {"a.tif": tiff(np.uint16(RAMP * 4095))},
    "bright 28 px": {"a.npy": npy(GRAIN)},
    "stack": {"a.tif": tiff(*GRAIN)},
    "masks": pngs("{}.png", GRAIN) | pngs("{}_mask.png", GRAIN % 3),
    "mask folder": pngs("images/{}.png", GRAIN) | pngs("masks/{}.png", GRAIN % 2 * 255),
    "parts": shades_in("leaves_part_1", "leaves_part_2"),
    "domains": shades_in("trainA", "trainB", "testA", "testB"),
}
# What each release itself gave: a hash of the classes, fingerprint and pixels; then its range and whether
# there were labels, or the keys that its runs are told to set.
SECOND_RELEASE = {
    "splits": ("cc26dd71e6d58f63", [0, 255], False),
    "doubled": ("22966be0ae831a8f", [0, 255], True),
    "table": ("75ded59014d8dcdf", [0, 255], True),
    "dark array": ("aa8f63b1001be170", [0, 20], False),
    "12 bits": ("d306a16a4105862f", [0, 65535], False),
    "bright 28 px": ("15ac0641bacdcf75", [0, 255], False),
    "stack": ("49db9b019354ee59", [0, 255], False),
    "masks": ("eb350a7a37edc84d", [0, 255], False),
    "mask folder": ("00af8e253195d87e", [0, 255], True),
    "parts": ("2f47864ac6703281", [0, 255], True),
    "domains": ("2be869af0e9652fb", [0, 255], True),
}
FIRST_RELEASE = {
    "splits": ("a7e274ce1e58702e", {"class_level": 1}),
    "doubled": ("f15f9874cb0f487d", {"class_level": 1}),
    "table": ("791bfc306d8dea35", {}),
    "dark array": ("ef9e941c39db1475", {"range": "0,255"}),
}


def written(folder, case):
    return str(write(folder, DATA[case]) / ("a.npy" if "a.npy" in DATA[case] else ""))


def identity(dataset):
    facts = f"{dataset.info.class_names} {dataset.info.fingerprint}".encode()
    return xxhash.xxh3_64_hexdigest(facts + everything(dataset).tobytes())


@pytest.mark.parametrize("case", SECOND_RELEASE)
def test_the_migrated_keys_give_the_same_data(folder, case):
    recorded, stored_range, labels = SECOND_RELEASE[case]
    section = {"path": written(folder, case), "labels": labels, "range": None, "legacy": None}
    assert identity(load(**migrated_data(section, {"range": stored_range}))) == recorded


@pytest.mark.parametrize("case", FIRST_RELEASE)
def test_a_run_of_the_first_release_continues_or_is_told_the_key_that_continues_it(folder, case):
    recorded, told = FIRST_RELEASE[case]
    keys = migrated_data({"path": written(folder, case)}, {})
    as_it_was = load(**keys | told)
    assert identity(as_it_was) == recorded
    saved = DatasetInfo.from_dict(as_it_was.info.to_dict() | {"range": None, "sketch": []})
    for key in told:
        with pytest.raises(InputError, match=f"et data.{key} to"):
            load(**keys).info.check_resume(saved)


def test_todays_keys_need_no_migration():
    section = {"path": "a", "range": None, "companions": None, "all_pages": None, "pad_to_32": None}
    section |= {"pixel_art": True, "clear_transparent": None}
    assert migrated_data(section, {"range": [0, 4095]}) == section


def test_the_saved_keys_keep_the_brightness_when_a_brighter_image_is_added(folder, cache):
    first = load(written(folder, "12 bits"))
    assert first.info.derived_keys == {"data.range": "0,4095", "data.pixel_art": False}
    write(folder, {"b.tif": tiff(np.uint16(RAMP * 9000))})
    np.testing.assert_array_equal(load(folder, range="0,4095").images([0]), first.images([0]))
    assert len(list(cache.glob("images/*.pixels"))) == 1
