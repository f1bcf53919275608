"""Masks and thumbnails are told from images by their names' pairing and their content, and real classes stay."""

import numpy as np
import pytest
from PIL import Image

from stylegan.errors import InputError
from tests.data.drawing import classes, encoded, everything, load, warned, write, write_tar

COUNT = 8
NAMES = ["ash", "beech", "cedar", "elm", "fir", "hazel", "larch", "oak"]


def photo(seed):
    """Smooth blotches of colour."""
    blotches = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(blotches).resize((48, 48), Image.Resampling.BICUBIC)


def other_photo(seed):
    return photo(seed + 100)


def mask(seed):
    return photo(seed).convert("L").point(lambda level: 255 * (level > 128))


def drawing(seed):
    return mask(seed + 100)


def class_numbers(seed):
    return drawing(seed).point(lambda level: 3 * (level > 0))


def thumbnail(seed):
    return photo(seed).resize((20, 20))


def depth(seed):
    return Image.fromarray(np.asarray(other_photo(seed).convert("L"), np.uint16) * 9)


def files(kinds, count=COUNT):
    """`kinds` has a function that draws the image for each form of name."""
    return {
        form.format(n=n + 1, name=NAMES[n], id=7001 + 13 * n): encoded(draw(n), "JPEG" if "jpg" in form else "PNG")
        for form, draw in kinds.items()
        for n in range(count)
    }


@pytest.mark.parametrize(
    ("image", "companion", "draw", "kind"),
    [
        ("{n}.jpg", "{n}-gt.png", class_numbers, "masks"),
        ("{name}.jpg", "{name}.png", drawing, "masks"),
        ("{name}.jpg", "m_{name}.jpg", mask, "masks"),
        ("tile{n}_sat.png", "tile{n}_truth.png", mask, "masks"),
        ("a/{n}.png", "b/{n}.png", mask, "masks"),
        ("bilder/train/{id}.jpg", "karten/train/{id}_fine.png", class_numbers, "masks"),
        ("{name}/scan.png", "{name}/outline.png", drawing, "masks"),
        ("{n}.png", "klein/{n}.png", thumbnail, "thumbnails"),
        ("IMG_{id}.jpg", "IMG_{id}-20x20.jpg", thumbnail, "thumbnails"),
        ("rgb/{id}.png", "z/{id}.png", depth, "grey maps"),
    ],
)
def test_companions_are_left_out_and_counted(folder, tmp_path, log, image, companion, draw, kind):
    alone = load(write(tmp_path / "alone", files({image: photo})), labels=False)
    dataset = load(write(folder, files({image: photo, companion: draw})))
    assert dataset.info == alone.info and not warned(log)
    assert f"Left out: 8 {kind} such as " in log.text
    assert len(load(folder, companions=True, labels=False)) == 2 * COUNT


def test_classes_stay_when_their_masks_go(folder):
    kinds = {"x/cat/{n}.png": photo, "y/cat/{n}.png": mask}
    kinds |= {"x/dog/{n}.png": other_photo, "y/dog/{n}.png": drawing}
    assert classes(load(write(folder, files(kinds)))) == ["cat"] * COUNT + ["dog"] * COUNT


def test_a_few_masks_among_many_photos_and_masks_in_a_shard_go_too(folder):
    few = files({"{n}.png": photo}) | files({"{n}.seg.png": class_numbers}, count=3)
    assert len(load(write_tar(folder / "a.tar", few))) == COUNT


@pytest.mark.parametrize(
    "kinds",
    [
        {"cat/{n}.png": photo, "cats/{n}.png": other_photo},
        {"labels/image_000{n}.jpg": photo, "masks/image_000{n}.jpg": other_photo},
        {"circles/{n}.png": mask, "squares/{n}.png": drawing},
        {"colour/{n}.png": photo, "x-ray/{n}.png": lambda n: other_photo(n).convert("L")},
        {"large/{n}.png": other_photo, "small/{n}.png": thumbnail},
    ],
    ids=lambda kinds: next(iter(kinds)),
)
def test_classes_that_all_number_their_files_from_1_are_classes(folder, log, kinds):
    info = load(write(folder, files(kinds))).info
    assert (info.count, info.class_names) == (2 * COUNT, tuple(form.split("/")[0] for form in kinds))
    assert not warned(log)


def test_a_smaller_class_of_drawings_and_two_views_of_each_thing_stay(folder, tmp_path):
    unequal = files({"photo/{n}.png": photo}) | files({"ink/{n}.png": drawing}, count=5)
    assert load(write(folder, unequal)).info.class_names == ("ink", "photo")
    views = files({"{name}-front.png": photo, "{name}-back.png": other_photo})
    assert len(load(write(tmp_path / "views", views))) == 2 * COUNT


def test_flat_images_that_may_be_masks_or_a_class_are_refused_with_the_key_for_each(folder):
    write(folder, files({"photo/{n}.png": photo, "ink/{n}.png": drawing}))
    with pytest.raises(InputError, match=r"ink/1\.png.*data.companions to false.*data.companions to true"):
        load(folder)
    np.testing.assert_array_equal(everything(load(folder, companions=False)), everything(load(folder / "photo")))
    for keys in {"companions": True}, {"labels": True}, {"class_level": 1}:
        assert load(folder, **keys).info.class_names == ("ink", "photo")


@pytest.mark.parametrize(
    "kinds",
    [
        {"day/{name}.png": photo, "night/{name}.png": other_photo},
        {"day/{n}.png": photo, "night/{n}.png": lambda n: photo(n).point(lambda level: level // 2)},
    ],
    ids=["by name", "by content"],
)
def test_folders_of_the_same_images_are_no_classes_unless_a_key_says_so(folder, kinds):
    with pytest.raises(InputError, match=r"same names.*data.labels to true.*data.labels to false"):
        load(write(folder, files(kinds)))
    assert load(folder, labels=True).info.class_names == ("day", "night")
    assert len(load(folder, labels=False)) == 2 * COUNT


def test_many_folders_are_classes_even_if_their_files_have_the_same_names(folder):
    assert load(write(folder, files({f"{letter}/{{name}}.png": photo for letter in "ABCDEF"}))).info.label_dim == 6


def test_nearly_black_masks_that_pair_with_nothing_are_refused(folder):
    write(folder, files({"{name}.png": photo, "{id}.png": class_numbers}))
    with pytest.raises(InputError, match=r"8 of 16 images .* are nearly black"):
        load(folder)
