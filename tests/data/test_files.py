"""Folders and zips as people have them."""

import os

import numpy as np
import pytest
from PIL import Image

from stylegan.errors import InputError
from tests.data.drawing import (
    assert_quadrants,
    classes,
    encoded,
    everything,
    load,
    quadrants,
    shade,
    shades,
    write,
    write_zip,
)


@pytest.fixture(params=["folder", "zip"])
def store(request, folder):
    return lambda files: write(folder, files) if request.param == "folder" else write_zip(folder / "a.zip", files)


def test_mixed_colour_models_are_converted_and_counted(store, log):
    files = {"cat/a.png": shade(1), "cat/b.png": shade(2, mode="L"), "dog/c.png": shade(3, (4, 4), "LA")}
    dataset = load(store(files))
    assert everything(dataset).shape == (3, 8, 8, 3)
    assert shades(dataset) == [1, 2, 3]
    [summary] = log.messages
    assert "3 images used, 2 converted, 1 upscaled, 0 skipped. 2 classes: cat (2), dog (1)." in summary


def test_images_are_found_at_any_depth_and_under_any_name(store):
    files = {"A.PNG": shade(1), "b/c/d.JpEg": shade(2), "e": shade(3), "f.txt": shade(4), "g.php": shade(5)}
    assert shades(load(store(files), labels=False)) == [1, 2, 3, 4, 5]


def test_junk_is_ignored_without_a_warning(store, log):
    junk = ["__MACOSX/set/._a.png", "set/._a.png", ".DS_Store", "set/Thumbs.db", "README.txt", "set/clip.mov"]
    files = dict.fromkeys(junk, b"BM is not a bitmap") | {"set/a.png": shade(1), "set/.thumbnails/a.png": shade(2)}
    files["set/a.dng"] = encoded(Image.new("RGB", (8, 8)), "TIFF")
    assert shades(load(store(files))) == [1]
    [summary] = log.messages
    assert "0 skipped. No labels. Other files, ignored: 1 .dng, 1 .mov, 1 .txt." in summary


@pytest.mark.parametrize("damaged", [b"", b"<html>Not found</html>", encoded(quadrants(), "JPEG")[:-60]])
def test_an_unreadable_image_is_named_and_skipped_on_every_start(store, log, damaged):
    path = store({"a/1.png": shade(1), "a/2 [red].jpg": damaged, "b/3.png": shade(3)})
    for _ in range(2):
        log.clear()
        dataset = load(path)
        assert (shades(dataset), classes(dataset)) == ([1, 3], ["a", "b"])
        assert log.records[0].levelname == "WARNING"
        assert "a/2 [red].jpg: " in log.messages[0]


def test_many_unreadable_images_stop_the_run(store):
    files = {f"good{n}.png": shade(n) for n in range(20)} | {f"bad{n}.png": b"" for n in range(6)}
    with pytest.raises(InputError, match=r"(?s)6 of the 26 images.*bad0.png: the file is empty"):
        load(store(files))


@pytest.mark.parametrize("keys", [{}, {"resolution": 8, "channels": 3}])
def test_no_readable_image_stops_the_run(store, keys):
    with pytest.raises(InputError, match=r"(?s)No usable image.*a.png: not an image"):
        load(store({"a.png": b"text"}), **keys)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "There is no data at"),
        ("notes", r"no images in .* 1 \.txt"),
        ("cut.zip", "damaged or unfinished zip"),
        ("one.png", "give its folder"),
    ],
)
def test_a_path_without_images_gets_the_reason(folder, cache, name, message):
    whole = write_zip(folder / "whole.zip", {"a.png": shade(1)}).read_bytes()
    write(folder, {"notes/a.txt": b"text", "cut.zip": whole[:-30], "one.png": shade(1)})
    with pytest.raises(InputError, match=message):
        load(folder / name)
    assert not cache.exists()


def test_links_are_followed_but_not_in_circles(folder, tmp_path, log):
    write(folder, {"a.png": shade(1)})
    (folder / "more").symlink_to(write(tmp_path / "elsewhere", {"b.png": shade(2)}))
    (folder / "more" / "back").symlink_to(folder)
    (folder / "broken.png").symlink_to(tmp_path / "gone.png")
    os.mkfifo(folder / "pipe.png")
    assert shades(load(folder)) == [1, 2]
    assert "broken.png: No such file" in log.text


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cat/a", "dog/2024/b"], ["cat", "dog"]),
        (["export/pets/cat/a", "export/pets/dog/b"], ["cat", "dog"]),
        (["test/fox/a", "train/cat/b", "train/dog/c"], ["fox", "cat", "dog"]),
        (["cafe\u0301/a", "猫/b"], ["caf\u00e9", "猫"]),
        (["cat/a", "cat/b"], None),
        (["train/a", "val/b"], None),
        (["00000/a", "01000/b"], None),
        (["DCIM/100APPLE/a", "DCIM/101APPLE/b"], None),
    ],
)
def test_folders_are_classes_unless_they_only_wrap_or_divide(store, names, expected):
    dataset = load(store({f"{name}.png": shade(n) for n, name in enumerate(names)}))
    assert (classes(dataset) if dataset.info.label_dim else None) == expected


def test_numbered_class_folders_keep_their_numbers(store):
    dataset = load(store({f"{n}/a.png": shade(n) for n in range(12)}))
    assert dataset.labels(range(12)).argmax(1).tolist() == shades(dataset)


def test_an_image_outside_the_class_folders_is_never_passed_over_in_silence(store, log):
    path = store({"cat/a.png": shade(1), "dog/b.png": shade(2), "stray.png": shade(3)})
    assert load(path).labels([0, 1, 2]).shape == (3, 0)
    assert "outside its class folders: stray.png" in log.text
    with pytest.raises(InputError, match=r"stray\.png"):
        load(path, labels=True)


@pytest.mark.parametrize("run", ["runs/mine/", ""])
def test_a_runs_own_files_are_no_data(store, run):
    photos = {"cat/a.png": shade(1), "dog/samples/b.png": shade(2)}
    own = dict.fromkeys(["config.yaml", "events.jsonl"], b"") | {"samples/reals.png": shade(3)}
    own |= {"superseded-1/step0000005.png": shade(4)}
    stored = {"drive/ck/ckpt_5.pickle": b"", "drive/ck/record/samples/step0000005.png": shade(5)}
    dataset = load(store(photos | stored | {run + name: content for name, content in own.items()}))
    assert (shades(dataset), classes(dataset)) == ([1, 2], ["cat", "dog"])


def test_asking_for_labels_that_are_not_there_is_refused(store):
    with pytest.raises(InputError, match="has none"):
        load(store({"a.png": shade(1)}), labels=True)


def test_a_zip_with_backslashes_and_undeclared_utf8_names(folder):
    path = write_zip(folder / "a.zip", {"caf??\\a.png": shade(1), "tea\\b.png": shade(2)})
    path.write_bytes(path.read_bytes().replace(b"caf??", "café".encode()))
    assert load(path).info.class_names == ("café", "tea")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(64, 32)] * 2, (64, 32)),
        ([(512, 512)] * 2, (512, 512)),
        ([(2016, 1512), (1512, 2016)], (256, 256)),
        ([(250, 250)] * 2, (256, 256)),
        ([(100, 75), (90, 90), (500, 500)], (64, 64)),
        ([(1, 1)], (8, 8)),
    ],
)
def test_the_size_follows_the_images(folder, sizes, expected):
    info = load(write(folder, {f"{n}.png": shade(n, size, "L") for n, size in enumerate(sizes)})).info
    assert (info.width, info.height, info.channels) == (*expected, 1)


def test_rectangular_photos_taken_sideways_train_upright_at_their_own_shape(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = quadrants(64, 32).transpose(Image.Transpose.ROTATE_90)
    [image] = everything(load(write(folder, {"a.jpg": encoded(sideways, "JPEG", exif=exif)})))
    assert (image.shape, image.dtype) == ((32, 64, 3), np.uint8)
    assert_quadrants(image)
