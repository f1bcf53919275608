"""`stylegan compare` sets runs side by side on one page that needs nothing else."""

import json
import shutil
from pathlib import Path

import pytest

from stylegan import StyleGANError, images
from stylegan.cli import main
from stylegan.config.loading import to_yaml
from tests.tracking.runs import FID, Page, Run, pictures, row

NAME = "<script>b"


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """The second sees twice the images in each step, and takes as long."""
    monkeypatch.chdir(tmp_path)
    for name, batch in (("a", 8), (NAME, 16)):
        run = Run(tmp_path / "runs" / name)
        (run.path / "config.yaml").write_text(to_yaml(run.config(train={"batch": batch, "lr": 0.125})))
        rows = [row(step, {"kimg": step * batch / 1000}) for step in (500, 1000)]
        rows[0] |= {FID: 20} if name == NAME else {}
        run.metrics.write_text("".join(json.dumps(each) + "\n" for each in rows) + '{"step": 15')
        for step in (500, 1000):
            images.save_png(run.samples / f"step{step:07d}.png", images.grid(pictures(step + batch)))


def compare(*runs):
    assert main(["compare", *runs, "--output", "new/page.html"]) == 0
    return Page(Path("new/page.html").read_text("utf-8"))


def test_it_shows_the_results_and_only_the_keys_that_differ():
    page = compare("runs/a", f"runs/{NAME}")
    for words in ("train.batch 8 16", "kimg 8.0 16.0", f"Best {FID} – 20 at step 500", f"a {NAME}"):
        assert words in page.text
    assert "train.lr" not in page.text and "run_dir" not in page.text
    assert len(page.all("script")) == 1 and "http" not in page.source and "href" not in page.source


def test_curves_are_overlaid_against_images_and_against_time():
    def across(section, metric):
        figure = Page(next(each for each in section.split("<figure>") if f"<b>{metric}</b>" in each))
        places = [[float(point.split(",")[0]) for point in line["points"].split()] for line in figure.all("polyline")]
        return dict(zip((group["class"] for group in figure.all("g")), places, strict=True))

    by_images, by_time = compare("runs/a", f"runs/{NAME}").source.split("Against training time, in seconds")
    first, second = across(by_images, "loss/G").values()
    assert first[0] < first[1] == second[0] < second[1]
    assert across(by_time, "loss/G") == {"curve0": second, "curve1": second}
    assert across(by_images, FID) == {"curve1": second[:1]}  # A run keeps its colour where the other has no curve.


def test_runs_of_one_name_a_run_of_the_first_release_and_one_that_has_not_begun():
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format1" / "run", "old/a")
    Path("runs/a/metrics.jsonl").unlink()
    text = compare("runs/a", "old/a").text
    assert "a (1) a (2)" in text and "old/" not in text and "Steps 0 7" in text
    assert "consistency_weight" not in text  # A default of 1000 is no other than a stored 1000.0.


def test_it_holds_no_path_or_secret(tmp_path):
    run = Run(tmp_path / "unseen" / "a")
    config = run.config(data={"path": "/unseen/photos"}, init={"source": "http://a:unseen@127.0.0.1/n.pkl?s=unseen"})
    (run.path / "config.yaml").write_text(to_yaml(config))
    page = compare("runs/a", str(run.path))
    assert "unseen" not in page.source and "data.path images …/photos" in page.text and "…/n.pkl" in page.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("runs/a runs/a", "from 2 to 8 different run folders"),
        ("runs/a runs", "Cannot compare runs: It is not a run folder"),
        ("runs/a runs/a/ --output runs/a/config.yaml", "ends in .html"),
    ],
)
def test_a_mistake_gets_one_line(capsys, arguments, message):
    assert main(["compare", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("comparison.html").exists()


@pytest.mark.slow
def test_the_slider_shows_previews_at_the_same_number_of_images(page):
    compare("runs/a", f"runs/{NAME}")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(Path("new/page.html").absolute().as_uri())
    assert page.locator(".runs figcaption:visible").all_inner_texts() == [
        "Step 1,000, 8.0 kimg",
        "Step 1,000, 16.0 kimg",
    ]
    page.get_by_label("Images seen").fill("1")
    assert page.locator(".runs figcaption:visible").all_inner_texts() == ["Step 1,000, 8.0 kimg", "Step 500, 8.0 kimg"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.slow
def test_a_value_that_changed_during_a_run_and_the_blow_up_after_it_are_shown(page, fake_resumable, fake_finished):
    with pytest.raises(StyleGANError, match="blown up"):
        fake_resumable.train_here({"train.lr": 2.5, "train.steps": 99})
    compare(str(fake_finished.run), str(fake_resumable.run))
    page.goto(Path("new/page.html").absolute().as_uri())
    assert page.locator("tr", has_text="train.lr").locator("td").all_inner_texts() == [
        "0.0025",
        "0.0025, 2.5 after step 20",
    ]
    assert page.locator(".warning").inner_text().startswith("my run [1] (2), step 28. Training has diverged: loss/G")
