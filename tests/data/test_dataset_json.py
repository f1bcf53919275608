import json

import pytest

from stylegan.errors import InputError
from tests.data.drawing import classes, load, shade, shades, write, write_zip

NAMES = ["00000/a.png", "00000/caf\u00e9.png", "00001/c.png"]
IMAGES = {name: shade(level) for level, name in enumerate(NAMES)}


def manifest(labels=(2, 0, 2), names=NAMES, **keys):
    return json.dumps({"labels": list(zip(names, labels, strict=False))} | keys, ensure_ascii=False)


@pytest.fixture
def labelled(folder):
    def labelled(text, **keys):
        return load(write(folder, IMAGES | {"dataset.json": text.encode() if isinstance(text, str) else text}), **keys)

    return labelled


@pytest.mark.parametrize(
    "text",
    [
        manifest(),
        manifest().encode("utf-8-sig"),
        manifest().encode("utf-16"),
        manifest(["2", " 0", "2.0"]),
        manifest([2.0, 0.0, 2.0]),
        manifest(names=[name.replace("/", "\\") for name in NAMES]),
        manifest(names=[f"./{name}" for name in NAMES]),
        manifest(names=[name.replace("\u00e9", "e\u0301") for name in NAMES]),
        manifest([2, 2, 0, 2], [NAMES[2], *NAMES]),
        manifest(comment="from a script"),
        json.dumps({"labels": dict(zip(NAMES, [2, 0, 2], strict=True))}),
    ],
)
def test_ordinary_variants_give_the_same_labels(labelled, text, log):
    dataset = labelled(text)
    assert dataset.labels([0, 1, 2]).tolist() == [[0, 0, 1], [1, 0, 0], [0, 0, 1]]
    assert dataset.info.class_names == ("0", "1", "2")
    assert [record.levelname for record in log.records] == ["INFO"]


@pytest.mark.parametrize("prefix", ["", "export/"])
def test_a_mac_zip_with_a_wrapping_folder(folder, prefix):
    files = IMAGES | {"dataset.json": manifest(names=[prefix + name for name in NAMES]).encode()}
    wrapped = {"export/" + name.replace("\u00e9", "e\u0301"): content for name, content in files.items()}
    assert classes(load(write_zip(folder / "a.zip", wrapped | {"__MACOSX/._export": b""}))) == ["2", "0", "2"]


def test_labels_may_be_names(labelled):
    assert classes(labelled(manifest(["rose", "nan", "rose "]))) == ["rose", "nan", "rose"]


@pytest.mark.parametrize("slip", ["ROSE", "rose.", "ｒｏｓｅ"])
def test_names_that_look_alike_are_refused_until_they_are_confirmed(labelled, slip):
    with pytest.raises(InputError, match="differ only in case or punctuation"):
        labelled(manifest(["rose", slip, "rose"]))
    assert classes(labelled(manifest(["rose", slip, "rose"]), labels=True)) == ["rose", slip, "rose"]


@pytest.mark.parametrize("labels", [[2, 0, 2], ["a", "c", "a"]])
def test_class_names_fix_the_order_of_classes(labelled, labels):
    dataset = labelled(manifest(labels, class_names=["c", "b", "a", "unused"]))
    assert (classes(dataset), dataset.info.label_dim) == (["a", "c", "a"], 4)


def test_labels_may_be_vectors(labelled):
    dataset = labelled(manifest([[0.5, -1], ["0.25", "1e2"], [0, 1]]))
    assert dataset.labels([1, 0]).tolist() == [[0.25, 100], [0.5, -1]]
    assert (dataset.info.label_dim, dataset.info.class_names) == (2, ())


def test_null_labels_mean_none_even_with_subfolders(folder):
    write(folder, {"a/1.png": shade(1), "b/2.png": shade(2), "dataset.json": b'{"labels": null}'})
    assert load(folder).info.label_dim == 0


def test_mismatches_are_listed_and_the_other_labels_kept(labelled, log):
    dataset = labelled(manifest([2, 3, 1], [NAMES[0], "gone.png", NAMES[2]]))
    assert (shades(dataset), classes(dataset), dataset.info.label_dim) == ([0, 2], ["2", "1"], 4)
    assert "1 image that cannot be found: gone.png" in log.text
    assert f"{NAMES[1]}: it has no label in dataset.json" in log.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        (manifest()[:-1] + ",}", "not valid JSON.*line 1"),
        (manifest().encode("cp1252"), "not UTF-8"),
        ('{"Labels": []}', 'no "labels" key'),
        ('{"labels": []}', "labels no image"),
        ('{"labels": [1, 2]}', "entry 1 is 1, not a path and a label"),
        ('{"labels": {"a": 1, "a": 2}}', 'two different values for "a"'),
        (manifest(names="xyz"), "names none of the images"),
        (manifest([1, 2], NAMES[:1] * 2), "two labels, 1 and 2"),
        (manifest([0, "rose", 1]), "mixes kinds of label"),
        (manifest([[0], [0, 1], [1]]), "a vector of length 2"),
        (manifest([0, True, 1]), "is true, not a class number"),
        (manifest([0, -1, 1]), "-1 is not a class number"),
        (manifest([0, 0.5, 1]), "0.5 is not a class number"),
        (manifest([0, 20240131, 1]), "20240131 is not a class number"),
        (manifest([[0], [float("nan")], [1]]), "not a finite number"),
        (manifest(class_names=["a", "b"]), "from 0 to 1"),
        (manifest("abc", class_names=["a", "b"]), 'not among its "class_names": c'),
    ],
)
def test_a_bad_file_gets_the_cause_and_is_not_needed_without_labels(labelled, text, message):
    with pytest.raises(InputError, match=rf"dataset\.json.*{message}"):
        labelled(text)
    assert len(labelled(text, labels=False)) == 3


def test_a_label_file_damaged_inside_its_zip_is_named(folder):
    path = write_zip(folder / "a.zip", {"dataset.json": manifest()} | IMAGES)
    path.write_bytes(b"??" + path.read_bytes()[2:])
    with pytest.raises(InputError, match=r"Cannot read .*dataset\.json"):
        load(path)


def test_a_label_file_for_only_part_of_the_images_is_refused(folder):
    write(folder, {"a/1.png": shade(1), "a/dataset.json": b'{"labels": [["1.png", 0]]}', "b/2.png": shade(2)})
    with pytest.raises(InputError, match="some images lie outside its folder"):
        load(folder)


def two_images(folder, **document):
    files = {"a.png": shade(0), "b.png": shade(200), "dataset.json": json.dumps(document).encode()}
    return load(write(folder, files))


def test_numbers_after_the_path_are_a_vector(folder):
    dataset = two_images(folder, labels=[["a.png", 1, 0, 0], ["b.png", 0, 1, 1]])
    assert dataset.labels([0, 1]).tolist() == [[1, 0, 0], [0, 1, 1]]


def test_a_file_that_is_listed_twice_is_told_how_to_have_several_labels(folder):
    with pytest.raises(InputError, match=r"gives a.png two labels.* one vector, as in \[1, 0, 1\]"):
        two_images(folder, labels=[["a.png", 0], ["a.png", 1], ["b.png", 1]])


@pytest.mark.parametrize("label", ["th\u00e9", "the\u0301"])
@pytest.mark.parametrize("name", ["th\u00e9", "the\u0301"])
def test_a_label_matches_its_class_name_in_either_normal_form(folder, label, name):
    dataset = two_images(folder, labels=[["a.png", label], ["b.png", "rose"]], class_names=["rose", name])
    assert dataset.labels([0, 1]).argmax(1).tolist() == [1, 0]
