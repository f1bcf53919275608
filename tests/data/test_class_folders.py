"""Folders that wrap the images or name a split are no classes, and a layout that could mean either is refused."""

import pytest

from stylegan.errors import InputError
from tests.data.drawing import classes, load, shade, warned, write


@pytest.fixture
def layout(folder):
    """An image in each of the folders."""
    return lambda text: write(folder, {f"{name}/{n}.png": shade(n) for n, name in enumerate(text.split())})


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("seg_test/seg_test/sea seg_train/seg_train/forest seg_train/seg_train/sea", "sea forest sea"),
        ("train/n01/images train/n02/images val/n01/images", "n01 n02 n01"),
        ("Test/images/cat Train/images/cat Train/images/dog", "cat cat dog"),
        ("test_set/cat training_set/cat training_set/dog", "cat cat dog"),
        ("bus car train", "bus car train"),
        ("bullet_train steam_train", "bullet_train steam_train"),
        ("test/train train/bus train/train", "train bus train"),
        ("train/a train/b val/c val/d", "a b c d"),
        ("class_1 class_1 class_1 class_2 class_2 class_2", "class_1 class_1 class_1 class_2 class_2 class_2"),
        ("T-shirt tshirt", "T-shirt tshirt"),
        ("grade1 grade2 grade3", "grade1 grade2 grade3"),
        ("scans_batch_1/cat scans_batch_1/dog scans_batch_2/cat", "cat dog cat"),
        ("cat/test cat/train dog/train", "cat cat dog"),
    ],
)
def test_the_real_classes_are_found(layout, log, folders, expected):
    assert classes(load(layout(folders))) == expected.split()
    assert not warned(log)


@pytest.mark.parametrize(
    "folders",
    ["train2017 val2017", "train/images val/images", "part1 part2", "images_1 images_2", "Moss9_Part-01 Moss9_Part-02"],
)
def test_splits_alone_give_no_labels_unless_their_level_is_named(layout, log, folders):
    assert load(layout(folders)).info.label_dim == 0
    assert "data.class_level" in log.text
    assert classes(load(layout(folders), class_level=1)) == [name.split("/")[0] for name in folders.split()]


def test_a_split_without_classes_beside_one_with_them_gives_none_and_a_warning(layout, log):
    assert load(layout("train/n01/images train/n02/images val/images")).info.label_dim == 0
    assert "outside its class folders: val/images/2.png" in warned(log)


@pytest.mark.parametrize(
    ("folders", "doubt"),
    [
        ("trainA trainB testA testB", "look like splits"),
        ("test/Cat test/dog train/cat train/dog", "spelt another way in each split"),
        ("train/jpg test/png", "the only folder in its split"),
        ("disc1 disc1 disc1 disc2 disc2 disc2", "as in the parts of one set"),
    ],
)
def test_a_layout_with_two_readings_is_refused_with_the_key_for_each(layout, folders, doubt):
    with pytest.raises(InputError, match=f"{doubt}.*data.labels to true.*data.labels to false"):
        load(layout(folders))
    assert set(classes(load(layout(folders), labels=True))) == {name.split("/")[-1] for name in folders.split()}
    assert load(layout(folders), labels=False).info.label_dim == 0


def test_the_level_of_the_classes_can_be_chosen(layout, log):
    folder = layout("2023/cat 2023/dog 2024/cat 2024/dog")
    with pytest.raises(InputError, match=r"each of them holds cat, dog\. Set data.class_level to 1 .* or to 2"):
        load(folder, labels=True)
    assert classes(load(folder, class_level=2)) == ["cat", "dog", "cat", "dog"] and not warned(log)
    with pytest.raises(InputError, match="fewer than two folders at that level"):
        load(folder, class_level=3)
