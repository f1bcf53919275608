"""`stylegan evaluate` gives the trainer's numbers, and compares sets of images."""

import contextlib
import json

import jax
import numpy as np
import pytest

import stylegan
from stylegan.checkpoint import read_checkpoint, save_checkpoint
from stylegan.cli import main
from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from stylegan.features import lpips
from stylegan.inference.generator_scorer import _noise
from stylegan.inference.sampler import Sampler
from stylegan.metrics import set_scorer
from tests.metrics import cheap


@pytest.fixture
def evaluate(capsys, cache):
    def run(*flags):
        assert main(["evaluate", "--features", "dinov2-small", "--json", *map(str, flags)]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_it_gives_the_trainers_numbers(evaluate, cheap_features, trained, data):
    scores = evaluate(
        "--network", cheap.RUN, "--data", data, "--metrics", metrics := "fid,kid,pr,dc,copies", "--samples", 37
    )
    assert scores == trained.scorer(data, metrics=metrics).score(trained.weights)


def test_a_run_knows_its_data_and_python_gives_the_same_scores(evaluate, cheap_features, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, settings = cheap.draw_images(tmp_path / "images"), {"features": "dinov2-small", "samples": 37}
    scores = evaluate("--network", cheap.RUN, "--data", data, "--samples", 37)
    assert evaluate("--network", cheap.RUN, "--samples", 37) == scores
    generator = stylegan.load(cheap.RUN)
    assert stylegan.evaluate(generator, metrics=["fid"], **settings) == scores
    with pytest.raises(stylegan.InputError, match="Give the real images as --data"):
        stylegan.evaluate(generator.save("export.safetensors"), **settings)
    with pytest.raises(stylegan.InputError, match=r"Did you mean data\.fit"):
        stylegan.evaluate(generator, {"fitt": "pad"})


@pytest.mark.slow
def test_the_data_is_fitted_as_in_training_unless_a_flag_says_otherwise(evaluate, cheap_features, tmp_path):
    saved = read_checkpoint(cheap.RUN)
    saved["config"]["data"]["fit"] = "pad"
    del saved["format_version"]
    save_checkpoint(tmp_path / "padded", **saved)
    flags = "--data", cheap.draw_images(tmp_path / "wide", size=(16, 32)), "--samples", 8
    padded = evaluate("--network", tmp_path / "padded", *flags)
    assert padded == evaluate("--network", cheap.RUN, *flags, "--fit", "pad")
    assert padded != evaluate("--network", tmp_path / "padded", *flags, "--fit", "crop")


def test_images_of_any_size_are_scored_whole_or_in_part(evaluate, cheap_features, data, tmp_path, capsys):
    same = evaluate("--images", data, "--data", data, "--metrics", "fid,pr")
    perfect = {"fid/dinov2-small/22": 0, "precision/dinov2-small/22": 1, "recall/dinov2-small/22": 1}
    assert {name: same[name] for name in perfect} == pytest.approx(perfect, abs=1e-9)
    larger = cheap.draw_images(tmp_path / "larger", size=(20, 30))
    capsys.readouterr()
    assert main(["evaluate", "--images", larger, "--data", data, "--samples", "9", "--features", "dinov2-small"]) == 0
    name, value, sign, error = capsys.readouterr().out.split()
    assert (name, sign) == ("fid/dinov2-small/9", "±") and float(value) > 0.1 and float(error) > 0


def test_a_conditional_generator_takes_the_classes_of_the_data_by_name_or_all_if_it_has_none(
    evaluate, cheap_features, data, tmp_path, monkeypatch
):
    def classes_drawn(*flags):
        labels = []
        with monkeypatch.context() as patch:
            stream = Sampler.stream
            patch.setattr(
                Sampler, "stream", lambda self, calls: stream(self, (labels.append(c[2]) or c for c in calls))
            )
            evaluate("--network", cheap.RUN, "--samples", 200, "--data", *flags)
        return np.concatenate(labels).mean(0)

    assert classes_drawn(data) == pytest.approx([5 / 22, 17 / 22], abs=0.08)
    assert classes_drawn(f"{data}/rose") == pytest.approx([0.5, 0.5], abs=0.08)
    assert classes_drawn(data, "--labels", "false") == pytest.approx([0.5, 0.5], abs=0.08)
    images = np.random.RandomState(0).randint(0, 256, (10, 8, 8, 3), np.uint8)
    np.savez(tmp_path / "swapped.npz", images=images, labels=[0] * 9 + [1], class_names=["rose", "daisy"])
    assert classes_drawn(tmp_path / "swapped.npz") == pytest.approx([0.1, 0.9], abs=0.08)


@pytest.mark.slow
def test_path_length_is_the_distance_over_a_small_step_and_needs_no_data(evaluate, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(set_scorer, "load_lpips", lambda *_: lpips.Lpips("squares", {}))
    monkeypatch.setattr(lpips, "distance", lambda _, a, b: ((a - b) ** 2).mean((1, 2, 3)))
    generator = stylegan.load(cheap.RUN)
    scores = evaluate("--network", generator.save(tmp_path / "export"), "--metrics", "ppl", "--samples", 4)

    z = np.stack([np.random.RandomState(seed).randn(2, 8) for seed in range(4)])
    start, end = (generator.map(z[:, side], label=list(np.random.RandomState(0).randint(2, size=4))) for side in (0, 1))
    noise = jax.jit(lambda indices: _noise(trained.sampler.architecture.noise_shapes, indices))(np.arange(4))
    draw = jax.jit(lambda w: generator.apply_w(generator.params | {"noise_const": noise}, w) * 127.5)
    expected = np.square(np.asarray(draw(start + 1e-3 * (end - start))) - draw(start)).mean() / 1e-6
    assert scores["ppl/squares/4"] == pytest.approx(float(expected), rel=0.02)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give one thing to score"),
        ("--network RUN --images reals", "Give one thing to score"),
        ("--network RUN --metrics fid,is", "--metrics is 'is', but it should be 'fid', 'kid', 'pr', 'dc', 'copies' or"),
        ("--network RUN --samples 3", "--samples is 3"),
        ("--network RUN --samples 99999999", "too many to score"),
        ("--network RUN --resolution 16", "--resolution is 16, but the generator's images have 8"),
        ("--network RUN --data fashion-mnist-2k", "takes 2 classes or label values, but the real images have 10"),
        ("--network RUN --repeats 0", "--repeats is 0"),
        ("--network RUN --metrics copies --held-out nowhere", "There is no data at nowhere"),
        ("--network RUN --metrics copies --outdir reals/rose/05.png", "Cannot write to the folder"),
        ("--network RUN --metrics ppl --lpips-weights nowhere.pth", "Cannot read lpips's weights from nowhere.pth"),
        ("--images reals --metrics ppl", "ppl measures a generator"),
        ("--network RUN --data nowhere", "There is no data at nowhere"),
        ("--network RUN --weights nowhere.pth", "Cannot read dinov2-small's weights from nowhere.pth"),
        ("--network nowhere", "nowhere"),
        ("--images nowhere", "There is no data at nowhere"),
        ("--images reals --samples 23", "--samples is 23, but reals has only 22 images"),
        ("--images reals --precision float16", "Leave it out with --images"),
        ("--images reals --background nocolour", "--background: 'nocolour'"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_2(data, tmp_path, capsys, flags, message):
    flags = [str(cheap.RUN) if flag == "RUN" else flag for flag in flags.split()]
    with contextlib.chdir(tmp_path):
        assert main(["evaluate", "--features", "dinov2-small", "--data", "reals", *flags]) == 2
    printed = capsys.readouterr()
    assert message in printed.err.splitlines()[-1] and printed.err.count("Error") == 1 and not printed.out


@pytest.mark.slow
def test_with_dinov2_real_images_score_better_than_noised_ones(evaluate, tmp_path):
    dataset = open_dataset(DataConfig(path="fashion-mnist-2k"), write_cache=False)
    trousers = np.flatnonzero(dataset.labels(range(len(dataset)))[:, 1])
    reals, others = np.split(dataset.images(trousers[:16]), 2)
    noised = (others + np.random.RandomState(0).normal(0, 60, others.shape)).clip(0, 255).astype(np.uint8)
    for name, images in {"reals": reals, "others": others, "noised": noised}.items():
        np.save(tmp_path / f"{name}.npy", images)
    clean, damaged = (
        evaluate("--images", tmp_path / f"{name}.npy", "--data", tmp_path / "reals.npy", "--metrics", "fid,kid,pr")
        for name in ("others", "noised")
    )
    assert all(clean[f"{name}/dinov2-small/8"] < damaged[f"{name}/dinov2-small/8"] for name in ("fid", "kid"))
    assert clean["precision/dinov2-small/8"] > damaged["precision/dinov2-small/8"]
