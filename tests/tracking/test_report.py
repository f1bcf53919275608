import base64
import io
import json
import os
import threading

import numpy as np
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
    for image, seed in zip(page.all("img"), (10, 20, 0), strict=True):
        np.testing.assert_array_equal(decoded(image), images.grid(pictures(seed)))
    assert page.all("input")[0]["max"] == "1" and any(path["class"] == "restart" for path in page.all("path"))
    for words in ("Finished", "ckpt_20.pickle", "lr: 0.125", "loss/D 1.25", f"{FID} 12.5 10 10"):
        assert words in page.text
    assert "ckpt_20.pickle 20 fid 12.5" in page.text
    assert "http" not in page.source and "href" not in page.source


def test_names_stay_text(tmp_path):
    name = '<img src=x onerror="alert(1)">&amp; $config'
    run = Run(tmp_path / name)
    with run.start(class_names=["</p><script>", "caf\udce9", "猫"], data={"path": "</pre><script>"}):
        pass
    page = run.page()
    assert len(page.all("script")) == 1 and not page.all("img")
    assert all(words in page.text for words in (name, "</pre><script>", "</p><script>, caf?, 猫"))


def test_a_long_run_with_large_previews_has_a_small_report(run):
    run.metrics.write_text("".join(json.dumps(row(step)) + "\n" for step in range(1, 30_001)))
    images.save_png(run.samples / "step0000010.png", images.grid(pictures(1)))
    for step in range(20, 30_000, 10):
        os.link(run.samples / "step0000010.png", run.samples / f"step{step:07d}.png")
    large = np.random.default_rng(0).integers(0, 256, (2048, 512, 4), np.uint8)
    images.save_png(run.samples / "step0030000.png", large)
    (run.samples / "reals.png").write_bytes(b"\x89PNG\r\n\x1a\n cut short")
    with run.start(30_000, last_step=30_000, class_names=[f"class {index}" for index in range(30_000)]):
        pass
    frames = run.page().all("img")
    assert MOST_PREVIEWS // 2 <= len(frames) <= MOST_PREVIEWS and len(run.page().source) < 250_000
    assert (frames[0]["alt"], frames[-1]["alt"]) == ("Step 10", "Step 30,000")
    assert decoded(frames[-1]).shape == (768, 192, 3)


def test_a_curve_is_drawn_against_its_axis():
    for values in ([0, 1, 2], [-4, -3, -2], [1, 10, 100]):
        page = Page(chart("title", {"fid/x": list(zip([0, 50, 100], values, strict=True))}, [], 100))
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
