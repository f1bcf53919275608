"""Folders that wrap the images or name a split are no classes, and a layout that could mean either is questioned."""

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
        ("cat/test cat/train dog/train", "cat cat dog"),
    ],
)
def test_the_real_classes_are_found(layout, log, folders, expected):
    assert classes(load(layout(folders))) == expected.split()
    assert not warned(log)


@pytest.mark.parametrize(
    "folders", ["train2017 val2017", "train/images val/images", "part1 part2", "images_1 images_2"]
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
        ("images masks", "may be no class"),
        ("2023/cat 2023/dog 2024/cat 2024/dog", "each of them holds cat, dog"),
        ("train/a train/b val/c val/d", "none of them is in more than one split"),
    ],
)
def test_an_ambiguous_layout_gets_a_warning(layout, log, folders, doubt):
    load(layout(folders))
    assert doubt in warned(log) and "data.class_level" in warned(log)


def test_the_level_of_the_classes_can_be_chosen(layout, log):
    folder = layout("2023/cat 2023/dog 2024/cat 2024/dog")
    assert classes(load(folder, class_level=2)) == ["cat", "dog", "cat", "dog"] and not warned(log)
    with pytest.raises(InputError, match="fewer than two folders at that level"):
        load(folder, class_level=3)
