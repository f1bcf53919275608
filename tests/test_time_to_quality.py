"""The benchmark's judge catches a copier and a collapse, and a lucky dip does not count as reaching the target."""

import importlib

import numpy as np
import pytest

from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from tests.tiny import REPOSITORY


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module


def test_copies_and_a_collapse_show_beside_a_good_kid(benchmark_module, tmp_path):
    held_out, training, unseen = np.random.default_rng(0).integers(0, 256, (3, 60, 16, 16, 1), np.uint8)
    for name, images in {"training": training, "held_out": held_out}.items():
        np.save(tmp_path / name, images)
    sets = (open_dataset(DataConfig(path=str(tmp_path / f"{name}.npy"))) for name in ("training", "held_out"))
    judge = benchmark_module("quality").Judge(*sets, lambda images: images[:, 0, :4, 0] / 255)
    honest, copier, collapsed = map(judge, (unseen, training, unseen[:4].repeat(15, axis=0)))
    assert honest["copies"] < 0.05 and honest["recall"] > 0.8
    assert copier["copies"] == 1 and abs(copier["kid"]) < 0.05
    assert collapsed["recall"] == 0


def test_the_target_is_the_best_baselines_last_kid_and_must_be_kept(benchmark_module, tmp_path):
    module = benchmark_module("quality_report")
    kids = {"fast": (4, 7, 5, 3), "poor": (9, 9, 9, 8), "tuned": (9, 7, 2, 5)}
    points = [
        module.Point(name, kimg, kimg * (10 if name == "fast" else 30), kid, 0, 0, 0)
        for name, curve in kids.items()
        for kimg, kid in enumerate(curve, 1)
    ]
    text = module.report(points, {"fast": np.zeros((20, 8, 8, 1), np.uint8)}, tmp_path)
    assert text.endswith("`fast` has the last KID of `tuned` from 3 kimg on, in 25% of its time.")
    assert {path.name for path in tmp_path.iterdir()} == {"curves.png", "samples.png"}
