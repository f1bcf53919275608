"""A label table gives the labels that its author meant, or a message that names the cause."""

import json

import numpy as np
import pytest

from stylegan.errors import InputError
from tests.data.drawing import classes, load, shade, shades, warned, write, write_zip

IMAGES = {"a.png": shade(0), "b.png": shade(100), "c.png": shade(200)}
CLEAN = "file_name,label\na.png,rose\nb.png,thé\nc.png,rose\n"
CLASSES = ["rose", "thé", "rose"]


@pytest.fixture
def labelled(folder):
    def write_and_load(text, name="metadata.csv", **keys):
        return load(write(folder, IMAGES | {name: text.encode() if isinstance(text, str) else text}), **keys)

    return write_and_load


def lines(*labels):
    return "\n".join(json.dumps({"file_name": n, "label": label}) for n, label in zip(IMAGES, labels, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("file_name,label", "File Name,LABEL"),
        CLEAN.replace(".png", ".PNG"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("a.png", "C:\\photos\\a.png"),
        CLEAN + CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", "   "),
        CLEAN.partition("\n")[2],
        "# image class\n" + CLEAN.partition("\n")[2].replace(",", " "),
        CLEAN.replace("file_name", "Foto"),
        "My flowers,\n" + CLEAN.partition("\n")[2].replace("\n", ",\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My flowers,\n,\n" + CLEAN,
        ',label,text,file_name\n0,rose,"red, tall",c.png\n1,thé,,b.png\n2,"rose",x,./a.png',
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_same_labels(labelled, log, text):
    assert classes(labelled(text)) == CLASSES and not warned(log)


def test_typeset_spaces_and_numbers_are_plain_ones(folder, log):
    write(folder, {"a 1.png": shade(0), "b.png": shade(9)})
    for cells, expected in (("wild\xa0rose", "wild rose"), ["wild rose"] * 2), (("−1", "１"), ["-1", "1"]):
        table = "file_name,label\na\xa01.png,{}\nb.png,{}".format(*cells)
        assert classes(load(write(folder, {"metadata.csv": table.encode()}))) == expected
    assert not warned(log)


def test_json_lines_give_the_same_labels(labelled):
    assert classes(labelled("\ufeff" + lines(*CLASSES) + "\r\n\r\n", "metadata.jsonl")) == CLASSES


def test_each_split_may_have_its_own_table(folder):
    files = {f"{split}/{name}": content for split in ("test", "train") for name, content in IMAGES.items()}
    tables = {"test/metadata.csv": CLEAN.encode(), "train/metadata.jsonl": lines("iris", "rose", "thé").encode()}
    assert classes(load(write_zip(folder / "a.zip", files | tables))) == [*CLASSES, "iris", "rose", "thé"]


@pytest.mark.parametrize("table", ["_classes.csv", "*/_classes.csv", "{}/t*/_classes.csv"])
def test_a_name_or_a_pattern_gives_the_table_of_each_split(folder, tmp_path, table):
    files = {f"{split}/{name}": content for split in ("test", "train") for name, content in IMAGES.items()}
    tables = {"test/_classes.csv": CLEAN.encode(), "train/_classes.csv": CLEAN.replace("rose", "iris").encode()}
    path = write(tmp_path / "set", files | tables)
    assert classes(load(path, label_table=table.format(path))) == [*CLASSES, "iris", "thé", "iris"]


def test_a_list_of_paths_and_classes_may_have_spaces_in_both(folder, log):
    table = b"gone.png fox\nmy pets/a 1.png golden retriever\nmy pets/b.png  cat\n"
    write(folder, {"my pets/a 1.png": shade(0), "my pets/b.png": shade(9), "list.txt": table})
    assert classes(load(folder, label_table="list.txt")) == ["golden retriever", "cat"]
    assert "cannot be found: gone.png" in warned(log)


def test_a_class_called_by_a_number_is_not_taken_for_an_index(labelled):
    for labels in ["2", "1", "2"], [1, 0, 1]:
        text = json.dumps({"labels": list(zip(IMAGES, labels, strict=True)), "class_names": ["1", "2", "3"]})
        assert classes(labelled(text, "dataset.json")) == ["2", "1", "2"]


def test_a_key_names_a_table_and_its_columns(folder, tmp_path):
    table = write(tmp_path, {"t.tsv": b"photo\tkind\tage\nc\tx\t1\nb\ty\t2\na\ty\t3"}) / "t.tsv"
    keys = {"label_table": str(table), "image_column": "photo", "label_columns": "Kind"}
    assert classes(load(write(folder / "images", IMAGES), **keys)) == ["y", "y", "x"]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("file_name,labels\na.png,cat|dog\nb.png,dog\nc.png,", {}),
        ('file_name,labels\na.png,"dog, cat"\nb.png,dog\nc.png,', {"label_separator": ","}),
        ("file_name,labels\na.png,\"['cat', 'dog']\"\nb.png,['dog']\nc.png,[]", {}),
        ("file_name,labels\na.png,['cat' 'dog']\nb.png,['dog']\nc.png,[]", {}),
        ("file_name,label\na.png,cat\nb.png,dog\na.png,dog\nc.png,", {}),
        ("file_name,cat,dog\na.png,1,1\nb.png,0,1\nc.png,0,0", {}),
        ("file_name;cat;dog\na.png;TRUE;TRUE\nb.png;FALSE;TRUE\nc.png;FALSE;FALSE", {}),
        ("3\ncat dog \na.png  1 1\nb.png 0  1\nc.png 0 0\n", {"name": "attr.txt", "label_table": "attr.txt"}),
        (lines(["cat", "dog"], ["dog"], []), {"name": "metadata.jsonl"}),
        ('{"labels": [["a.png", ["cat", "dog"]], ["b.png", ["dog"]], ["c.png", []]]}', {"name": "dataset.json"}),
    ],
)
def test_several_labels_an_image_make_a_vector(labelled, text, keys):
    dataset = labelled(text, **keys)
    assert dataset.labels(range(3)).tolist() == [[1, 1], [0, 1], [0, 0]] and dataset.info.vector_names == ("cat", "dog")


def test_a_quoted_name_in_a_list_stays_whole(labelled):
    text = 'file_name,labels\na.png,["traffic light"]\nb.png,"[""cat, wild""]"\nc.png,["dog"]'
    assert classes(labelled(text)) == ["traffic light", "cat, wild", "dog"]


def test_real_vectors_are_kept_for_sampling(labelled):
    poses = np.random.default_rng(0).normal(size=(3, 25)).astype(np.float32).tolist()
    assert sorted(labelled(lines(*poses), "metadata.jsonl").info.label_sample.tolist()) == sorted(poses)
    assert labelled(lines(*CLASSES), "metadata.jsonl").info.label_sample is None


def test_rows_and_images_that_do_not_match_are_named(labelled, log):
    dataset = labelled(CLEAN.replace("a.png", "z.png"))
    assert (shades(dataset), classes(dataset)) == ([100, 200], CLASSES[1:])
    assert "cannot be found: z.png" in warned(log) and "a.png: it has no label in metadata.csv" in warned(log)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (CLEAN.replace("thé", "Rose."), "differ only in case or punctuation: 'Rose.' and 'rose'"),
        (CLEAN.replace("label", "photographer"), "'photographer' may be one"),
        (CLEAN.replace("rose", "1").replace("thé", "#DIV/0!"), "mostly numbers, but also '#DIV/0!'"),
        (CLEAN.replace("thé", '"rose, tall"'), "set data.label_separator"),
        (CLEAN.replace("rose", "1").replace("thé", "1.200"), "whole numbers, but also 1.2"),
    ],
)
def test_a_table_with_two_readings_is_refused_until_a_key_chooses(labelled, text, doubt):
    with pytest.raises(InputError, match=f"{doubt}.*data.labels to true"):
        labelled(text)
    assert labelled(text, labels=True).info.label_dim


def test_a_table_of_file_names_alone_gives_no_labels(labelled, log):
    assert labelled("file_name\na.png").info.label_dim == 0 and "no column of labels" in warned(log)


@pytest.mark.parametrize("rows", ["cat/a.png,Ada\ndog/b.png,Ada", "17,Ada\n18,Bo"])
def test_class_folders_outrank_a_table_that_has_no_label_column(folder, log, rows):
    plain = load(write(folder, {"cat/a.png": shade(0), "dog/b.png": shade(9)})).info
    assert load(write(folder, {"metadata.csv": f"file_name,photographer\n{rows}".encode()})).info == plain
    assert "data.label_columns" in warned(log)


def test_captions_are_no_classes(labelled, log):
    assert labelled(CLEAN.replace("label", "text")).info.label_dim == 0
    assert "data.label_columns" in warned(log)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (CLEAN.encode("cp1252"), {}, "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), {}, "Save it as UTF-8"),
        (CLEAN.replace("thé", "tea, green"), {}, "line 3, is not valid CSV: it has 3 cells"),
        (CLEAN.replace("thé", '"tea'), {}, "is not valid CSV"),
        (CLEAN.replace("label", "label,Label"), {}, "two columns called label"),
        (CLEAN.replace(".png", "x.png"), {}, "names none of the images"),
        (CLEAN, {"label_columns": "kind"}, "no column 'kind'. Set data.label_columns to one or more of: label"),
        (CLEAN, {"label_table": "absent.csv"}, "there is no such file"),
        ("photo,label\nx,rose", {"label_table": "metadata.csv"}, "no column called file_name"),
        ("tall red\na.png 1 1\nb.png 1", {}, "line 3, is not a table divided by spaces"),
        ("file_name;label\na.png;0,5\nb.png;1\nc.png;2", {}, "'0,5', which may be one number or two"),
        ("file_name,x,y\na.png,1,2\nb.png,1,tall", {"label_columns": "x,y"}, "'y' of b.png is 'tall'"),
        (lines([0.5], [0.5, 1], [1]), {"name": "metadata.jsonl"}, "vectors of different lengths"),
        (CLEAN.replace("rose", "0.5").replace("thé", "#DIV/0!"), {}, "holds numbers, but has '#DIV/0!' for b.png"),
        (lines(1, 2, 3) + '\n{"label": 4}', {"name": "metadata.jsonl"}, "line 4, has no file_name"),
        (lines(1, 2, 3)[:-1], {"name": "metadata.jsonl"}, "line 3, is not valid JSON"),
    ],
)
def test_a_bad_table_gets_the_cause_and_is_not_needed_without_labels(labelled, folder, text, keys, message):
    with pytest.raises(InputError, match=message):
        labelled(text, **keys)
    assert len(load(folder, labels=False)) == 3
