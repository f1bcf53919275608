"""A run folder that is told made-up figures, as the trainer would tell it."""

import json
import time
from html.parser import HTMLParser

import numpy as np

from stylegan import Config, images
from stylegan.tracking.events import Events
from stylegan.tracking.history import History
from stylegan.tracking.run_logger import RunLogger
from stylegan.tracking.variety import measure
from tests.tiny import PATIENCE_SECONDS

FID = "fid/dinov2-small/2000"


def row(step, changes=None):
    figures = {"kimg": step / 100, "time": step / 10, "images/s": 100.0, "loss/G": 1.0, "loss/D": 1.25}
    return {"step": step, **figures, **(changes or {})}


def pictures(seed, count=16):
    """As different from each other as pictures can be."""
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 8, 3), np.uint8)


class Run:
    def __init__(self, path):
        self.path, self.metrics, self.samples = path, path / "metrics.jsonl", path / "samples"
        self.history = History(self.metrics)
        self.samples.mkdir(parents=True)

    def config(self, **sections):
        return Config.model_validate({"run_dir": str(self.path), "data": {"path": "images"}, **sections})

    def start(self, step=0, *, last_step=10**7, class_names=(), run_id="0123456789ab", parent=None, **sections):
        self.history.continue_from(step)
        (events := Events(self.path / "events.jsonl")).load()
        options = {"step": step, "last_step": last_step, "class_names": class_names, "run_id": run_id}
        return RunLogger(self.config(**sections), self.history, events, parent=parent, **options)

    def preview(self, logger, step, fakes):
        path = self.samples / f"step{step:07d}.png"
        images.save_png(path, images.grid(fakes))
        logger.measured(step, variety := measure(fakes, pictures(0)), is_healthy=not variety.collapse)
        logger.preview(step, path)

    def rows(self):
        return [json.loads(line) for line in self.metrics.read_text().splitlines()]

    def page(self):
        return Page((self.path / "report.html").read_text("utf-8"))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.text, self._elements = source, "", []
        self.feed(source)

    def all(self, tag):
        return [attributes for name, attributes in self._elements if name == tag]

    def handle_starttag(self, tag, attributes):
        self._elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
