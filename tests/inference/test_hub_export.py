"""`export --format hub` writes a folder that is fit to publish, and that opens again as a network."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt
from PIL import Image

import stylegan
from stylegan.cli import main
from stylegan.inference.model_card import model_card
from stylegan.interop import read_network


def export(network, *flags):
    return main(["export", "--network", str(network), "--format", "hub", "--output", "card", *map(str, flags)])


def test_a_runs_card_has_its_scores_and_a_copy_check_and_nothing_private(fake_workplace, tmp_path):
    fake_workplace.train_here({"eval.every_steps": 20, "eval.features": "dinov2-small", "eval.samples": 4})
    Path("scores.json").write_text(json.dumps({"recall/vgg16/500": 0.25, "recall/vgg16/500/error": 0.0312}))
    assert export(fake_workplace.run, "--scores", "scores.json") == 0

    card = Path("card/README.md").read_text()
    assert "license" not in yaml.safe_load(card.split("---")[1])
    assert "| fid/dinov2-small/4 |" in card and "| recall/vgg16/500 | 0.25 ± 0.031 | higher |" in card
    assert "samples look like copies" in card and "no guarantee of privacy" in card
    assert sorted(path.name for path in Path("card").iterdir()) == ["README.md", "generator.safetensors", "samples.png"]
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in Path("card").iterdir())
    assert "sketch" in read_network(fake_workplace.run)["dataset"] and "sketch" not in read_network("card")["dataset"]

    generator, picture = stylegan.load(fake_workplace.run), np.atleast_3d(Image.open("card/samples.png"))
    np.testing.assert_array_equal(stylegan.load("card").images(range(4)), generator.images(range(4)))
    np.testing.assert_array_equal(picture[:96:12, 96:192:12], generator.images([1])[0])
    assert main(["inspect", "card"]) == 0

    stylegan.load("demo").save(fake_workplace.run / "generator.safetensors")
    assert read_network(fake_workplace.run)["step"] == 20, "A run folder still means its checkpoints."


def test_without_the_data_the_card_says_so_and_an_edited_card_is_never_replaced(trained, capsys):
    assert export(trained.path) == export(trained.path) == 0
    card = Path("card/README.md")
    assert "No copy check was run" in card.read_text() and "It has not been scored" in card.read_text()
    card.write_text(edited := card.read_text().replace("tags:", "license: mit\ntags:"))
    assert export(trained.path) == 2 and card.read_text() == edited
    assert "holds README.md, which would be lost" in capsys.readouterr().err


@pytest.mark.parametrize("content", ["", "fid 3", "[]", '{"fid": 3}', '{"fid/inception/5": "low"}'])
def test_a_file_that_holds_no_scores_is_refused(trained, capsys, content):
    Path("scores.json").write_text(content)
    assert export(trained.path, "--scores", "scores.json") == 2 and not Path("card").exists()
    assert "stylegan evaluate --json" in capsys.readouterr().err


def test_class_names_stay_text(trained):
    names = ["<img src=x>", "[a](https://example.com)", "a|b", "*bold*", "`code`", "&lt;", "\\", "日本語", "$x$"]
    entries = trained.saved | {"dataset": trained.saved["dataset"] | {"class_names": [*names, "two\n# lines"]}}
    tokens = MarkdownIt().enable("table").parse(model_card("<b>", entries, {}, 4))
    (listing,) = [token for token in tokens if "classes, in order" in token.content]
    assert {child.type for child in listing.children} == {"text"}
    assert ", ".join([*names, "two\\n# lines"]) in "".join(child.content for child in listing.children)
