import base64
import io
import json
import os
import re
import shlex
import threading

import numpy as np
import pytest
from PIL import Image

from stylegan import images
from stylegan.checkpoint import Checkpointer
from stylegan.tracking import throttled_worker
from stylegan.tracking.charts import chart
from stylegan.tracking.gallery import MOST_PREVIEWS
from tests.tiny import PATIENCE_SECONDS
from tests.tracking.runs import FID, Page, Run, pictures, row, wait_until


def decoded(image):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(image["src"].partition(",")[2]))))


def test_the_report_shows_the_whole_run_and_needs_no_other_file(run):
    images.save_png(run.samples / "reals.png", images.grid(pictures(0)))
    with run.start(last_step=40) as logger:
        for step in (10, 20, 30):
            logger.log(row(step))
            logger.amend(step, {FID: 100 / step})
            run.preview(logger, step, pictures(step))
    assert "Stopped · step 30 of 40" in run.page().text
    with run.start(10, last_step=20, train={"lr": 0.125}) as logger, Checkpointer(run.path / "checkpoints") as saver:
        logger.log(row(20))
        logger.amend(20, {FID: 12.5})
        saver.save(20, {"weights": np.zeros(3)})

    page = run.page()
    assert [image["alt"] for image in page.all("img")] == ["Step 10", "Step 20", "Training images"]
    for image, seed in zip(page.all("img")[:2], (10, 20), strict=True):
        np.testing.assert_array_equal(decoded(image), images.grid(pictures(seed)))
    assert page.all("input")[0]["max"] == "1" and any(path["class"] == "restart" for path in page.all("path"))
    for words in ("Finished", "ckpt_20.pickle", "lr: 0.125", "loss/D 1.25", f"{FID} 12.5 10 10"):
        assert words in page.text
    assert "ckpt_20.pickle 20 12.5" in page.text
    assert "http" not in page.source and "href" not in page.source


def test_names_stay_text(tmp_path):
    name = '<img src=x onerror="alert(1)">&amp; $config'
    run = Run(tmp_path / name)
    with run.start(class_names=["</p><script>", "caf\udce9", "猫"], data={"path": "<pre><script>"}):
        pass
    page = run.page()
    assert len(page.all("script")) == 1 and not page.all("img")
    assert all(words in page.text for words in (name, "<pre><script>", "</p><script>, caf?, 猫"))


def test_a_long_run_with_large_previews_has_a_small_report(run):
    run.metrics.write_text("".join(json.dumps(row(step)) + "\n" for step in range(1, 30_001)))
    images.save_png(run.samples / "step0000010.png", images.grid(pictures(1)))
    for step in range(20, 30_000, 10):
        os.link(run.samples / "step0000010.png", run.samples / f"step{step:07d}.png")
    large = np.random.default_rng(0).integers(0, 256, (2048, 512, 4), np.uint8)
    images.save_png(run.samples / "step0030000.png", large)
    (run.samples / "step0000020.png").unlink()
    (run.samples / "step0000020.png").write_bytes(b"\x89PNG\r\n\x1a\n cut short")
    with run.start(30_000, last_step=30_000, class_names=[f"class {index}" for index in range(30_000)]):
        pass
    frames = run.page().all("img")
    assert MOST_PREVIEWS // 2 <= len(frames) <= MOST_PREVIEWS and len(run.page().source) < 250_000
    assert (frames[0]["alt"], frames[-1]["alt"]) == ("Step 10", "Step 30,000")
    assert decoded(frames[-1]).shape == (768, 192, 3)


def test_a_curve_is_drawn_against_its_axis():
    for values in ([0, 1, 2], [-4, -3, -2], [1, 10, 100]):
        page = Page(chart("title", {"fid/x": list(zip([0, 50, 100], values, [0] * 3, strict=True))}, [], 100))
        heights = [float(dot["cy"]) for dot in page.all("circle")]
        grid = [float(line["d"].split()[1].partition("H")[0]) for line in page.all("path")]
        labelled = dict(zip(grid, page.text.split()[3:], strict=False))
        assert [float(labelled[height]) for height in heights] == values and heights == sorted(heights, reverse=True)


def test_many_requests_cost_one_rewrite_and_closing_one_more():
    done = threading.Semaphore(0)
    worker = throttled_worker.ThrottledWorker(done.release)
    worker.start()
    assert done.acquire(timeout=PATIENCE_SECONDS)
    for _ in range(1000):
        worker.request()
    worker.close(PATIENCE_SECONDS)
    assert [done.acquire(blocking=False) for _ in range(2)] == [True, False]


def test_the_report_is_rewritten_while_the_run_goes_on(run, monkeypatch):
    monkeypatch.setattr(throttled_worker, "_LEAST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(throttled_worker, "_SHARE_OF_TIME", 1)
    with run.start() as logger:
        for step in (10, 20):
            logger.log(row(step))
            wait_until(lambda: (run.path / "report.html").exists() and f"Training · step {step} " in run.page().text)  # noqa: B023


def test_the_table_shows_every_score_and_marks_the_best_by_the_chosen_one(run):
    kid = "kid/dinov2-small/2000"
    with (
        run.start(eval={"metrics": "kid,fid", "best": "fid"}) as logger,
        Checkpointer(run.path / "checkpoints") as saver,
    ):
        for step, scores in (
            (10, {kid: 0.5, FID: 20, f"{FID}/error": 2}),
            (20, {kid: 0.25, FID: 30, "copies/pixels/1000": 0.125}),
        ):
            logger.amend(step, scores)
            saver.save(step, {"weights": np.zeros(3)})
    page = run.page()
    text = " ".join(page.text.split())
    assert "File Step fid kid" in text and "ckpt_10.pickle 10 (best) 20 ± 2 0.5" in text
    assert "ckpt_20.pickle 20 30 0.25" in text
    assert "12.5% of 1,000 samples look like copies" in text and "samples/nearest-pairs.png" in text
    assert "/error" not in text

    (bar,) = (path["d"] for path in page.all("path") if path["class"] == "bars")
    figure = Page(next(each for each in page.source.split("<figure>") if 'class="bars"' in each))
    at_20, at_30 = (float(dot["cy"]) for dot in figure.all("circle"))
    _, low, high = map(float, re.findall(r"[\d.]+", bar))
    assert (low, high) == pytest.approx((at_20 + (at_20 - at_30) / 5, at_20 - (at_20 - at_30) / 5), abs=0.2)


@pytest.fixture
def private_run(run):
    """It has diverged, and has secrets and paths wherever a report could show them."""
    images.save_png(run.samples / "reals.png", images.grid(pictures(0)))
    images.save_png(run.samples / "augmented.png", images.grid(pictures(0)[::-1]))
    sections = {
        "data": {"path": "/home/hidden/photos/", "tfds_dir": "C:\\hidden\\tfds"},
        "init": {"source": "https://name:hidden@hidden.invalid/net.pkl?signature=hidden/x"},
    }
    parent = {"key": "init.source", "source": sections["init"]["source"]}
    with run.start(last_step=20, parent=parent, **sections) as logger:
        logger.changed({"feature_d.weights": ("/hidden/a.safetensors", "s3://hidden/b.safetensors")})
        with Checkpointer(run.path / "checkpoints") as saver:
            for step in (10, 20):
                logger.log(row(step))
                logger.amend(step, {FID: 123.4, f"{FID}/error": 1.5})
                run.preview(logger, step, pictures(step))
                saver.save(step, {"weights": np.zeros(3)}, name="in-doubt" if step == 20 else None)
        details = {"healthy_step": 10, "go_back_to": 10, "values": {"train.lr": 0.001}, "message": "/hidden/run"}
        logger.diverged(20, cause="loss/D has blown up", **details)
    return run


def test_the_report_holds_no_training_image_path_or_secret(private_run):
    page = private_run.page()
    assert "hidden" not in page.source.replace(" hidden>", "").replace(".hidden", "")
    assert private_run.path.parent.name not in page.source
    assert all(f"…/{name}" in page.text for name in ("photos", "tfds", "net.pkl", "b.safetensors"))
    assert [image["alt"] for image in page.all("img") if image["src"].startswith("data:")] == ["Step 10", "Step 20"]
    assert "Diverged · step 20 of 20" in page.text and "Finished" not in page.text


@pytest.mark.slow
def test_the_owner_sees_the_reals_and_a_command_to_paste_and_a_recipient_neither(private_run, page, tmp_path):
    folder = private_run.path.rename(tmp_path / "it's mine [1]")
    (sent := tmp_path / "sent.html").write_bytes((folder / "report.html").read_bytes())
    for file, place, stills in ((folder / "report.html", str(folder), 2), (sent, "RUN", 0)):
        page.goto(file.as_uri())
        assert page.locator(".private img:visible").count() == stills
        flags = ["--config", f"{place}/config.yaml", "--run_dir", place, "--train.lr", "0.001", "--go-back-to", "10"]
        assert shlex.split(page.locator("#recovery").inner_text()) == ["stylegan", "train", *flags]


@pytest.mark.slow
def test_the_report_is_legible_on_a_phone_by_day_and_by_night(private_run, page):
    def luminance(colour):
        channels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
        return np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4) @ [
            0.2126,
            0.7152,
            0.0722,
        ]

    page.set_viewport_size({"width": 360, "height": 800})
    page.goto((private_run.path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.get_by_label("Preview").bounding_box()["width"] >= 300
    page.get_by_label("Preview").fill("0")
    assert page.locator("#previews img:visible").get_attribute("alt") == "Step 10"
    lines = "cell => { const text = new Range(); text.selectNodeContents(cell); return text.getClientRects().length }"
    assert page.get_by_text("ckpt_in-doubt.pickle").evaluate(lines) == 1

    page.add_style_tag(content="html { background: Canvas }")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        background = luminance(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
        for colour in page.locator(".note, .charts span").evaluate_all(
            "all => all.map(e => getComputedStyle(e).color)"
        ):
            darker, lighter = sorted([background, luminance(colour)])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5
