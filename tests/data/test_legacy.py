"""With `data.legacy`, data gives the classes, fingerprint and pixels that version 0.1.0 itself gave."""

import numpy as np
import pytest
import xxhash
from PIL import Image

from tests.data.drawing import encoded, everything, load, npy, shade, write

RAMP = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)


def tiff(values):
    return encoded(Image.fromarray(values), "TIFF")


def shades_in(*folders):
    return {f"{name}/{level}.png": shade(level) for level, name in enumerate(folders)}


DATA = {
    "splits": shades_in("train2017", "val2017"),
    "wrappers": shades_in("train/n01/images", "train/n02/images", "val/images"),
    "doubled": shades_in("seg_train/seg_train/sea", "seg_train/seg_train/sky", "seg_test/seg_test/sea"),
    "table": shades_in("cat", "dog") | {"metadata.csv": b"file_name,label\ncat/0.png,dog\ndog/1.png,cat"},
    "dark array": {"a.npy": npy(RAMP[None] * 20)},
    "float files": {"a.tif": tiff(RAMP), "b.tif": tiff(RAMP * 255), "c.tif": tiff(RAMP * 1.0005)},
    "signed files": {"a.tif": tiff(np.int32(RAMP * 60000)), "b.tif": tiff(np.int32(RAMP * 60000 - 1000))},
}
RECORDED = {
    "splits": "a7e274ce1e58702e",
    "wrappers": "26efa2a35f378b43",
    "doubled": "f15f9874cb0f487d",
    "table": "791bfc306d8dea35",
    "dark array": "ef9e941c39db1475",
    "float files": "8d722a193cd684b2",
    "signed files": "95a1c9cc4cf81614",
}


def written(folder, files):
    return write(folder, files) / ("a.npy" if "a.npy" in files else "")


def identity(dataset):
    facts = f"{dataset.info.class_names} {dataset.info.fingerprint}".encode()
    return xxhash.xxh3_64_hexdigest(facts + everything(dataset).tobytes())


@pytest.mark.parametrize("case", DATA)
def test_the_data_is_as_it_was(folder, case):
    path = written(folder, DATA[case])
    for _ in "decoded", "cached":
        assert identity(load(path, legacy=True)) == RECORDED[case]
    assert identity(load(path)) != RECORDED[case]


def test_a_range_that_is_set_comes_first(folder):
    info = load(write(folder, DATA["float files"]), legacy=True, range="auto").info
    assert (info.count, info.range) == (3, (0, 255))
