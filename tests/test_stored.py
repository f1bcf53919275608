"""What version 0.1.0 stored of a `fast` run still opens, and the run goes on by its own recipe."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.config.migration import with_recipe_numbers
from tests.fake import faking
from tests.reference.recording import error
from tests.tiny import REPOSITORY, Workplace

STORED = REPOSITORY / "tests" / "fixtures" / "fast1"
EXPECTED = dict(np.load(STORED / "expected.npz"))
# The flags that the run was started with, beside `--config fast`.
FLAGS = {
    **{"run_dir": "run", "checkpoint.dir": "store", "checkpoint.keep": 1, "data.path": "images", "data.resolution": 8},
    **{"model.z_dim": 8, "model.w_dim": 8, "model.d_mapping_layers": 1, "model.channel_base": 64},
    **{"model.channel_max": 8, "train.batch": 4, "feature_d.resolution": 32, "log.preview_steps": 666},
}


@pytest.fixture
def stored(tmp_path):
    """A folder with the run, its store and its images, as the current one."""
    Workplace(tmp_path)
    for name in ("run", "store"):
        shutil.copytree(STORED / name, tmp_path / name)
    config = tmp_path / "run" / "config.yaml"
    config.write_text(config.read_text().replace("/somewhere", str(tmp_path)))
    with contextlib.chdir(tmp_path):
        yield tmp_path


def resume(backbone, steps, every_steps):
    changes = {"feature_d.weights": backbone, "train.steps": steps, "log.every_steps": every_steps}
    stylegan.train(stylegan.load_config("fast", FLAGS | changes))
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("network", "pixels"),
    [
        ("run", "pixels_at_1998"),
        ("run:666", "pixels_at_666"),
        (STORED / "nvidia.pkl", "pixels_at_1998"),
        (STORED / "generator.onnx", "pixels_at_1998"),
        (STORED / "rosinality.pt", "pixels_of_rosinality"),
    ],
)
def test_each_stored_network_draws_its_pictures(stored, network, pixels):
    np.testing.assert_allclose(stylegan.load(network).images(range(4)).astype(int), EXPECTED[pixels], rtol=0, atol=1)


def test_the_store_alone_gives_back_the_history_and_the_previews(stored, backbone):
    shutil.rmtree("run")
    with faking():
        rows = resume(backbone, 1999, every_steps=111)
    assert [row["step"] for row in rows] == [*range(111, 1999, 111), 1999]
    preview = "samples/step0001332.png"
    assert (stored / "run" / preview).read_bytes() == (STORED / "run" / preview).read_bytes()


@pytest.mark.slow
def test_the_next_steps_are_those_recorded_whatever_the_defaults_have_become(stored, backbone, monkeypatch):
    """The steps include R1, and cross step 2,000, where only every other fake begins to be paired."""
    monkeypatch.setattr("stylegan.config.derive.reconstruction_defaults", lambda *_: {"reconstruction.beta1": 0.9})
    rows = resume(backbone, 2003, every_steps=1)[-5:]
    for name in (name.removeprefix("rows/") for name in EXPECTED if name.startswith("rows/")):
        np.testing.assert_allclose([row[name] for row in rows], EXPECTED[f"rows/{name}"], rtol=1e-3, err_msg=name)
    before, after = (read_checkpoint(place)["state_G"]["params"] for place in (STORED / "store", "store"))
    assert error(ravel_pytree(after)[0] - ravel_pytree(before)[0], EXPECTED["change_of_G"]) < 1e-3


@pytest.mark.parametrize(
    ("step", "images_seen", "batch", "early_kimg"),
    [(500, 4000, 8, 16), (500, 16_000, 32, 64), (1000, 8000, 32, 40), (9000, 72_000, 8, 16), (9000, 72_000, 64, 0)],
)
def test_a_schedule_in_steps_becomes_the_same_one_in_images(step, images_seen, batch, early_kimg):
    saved = {"feature_d.enabled": True, "feature_d.reconstruct": True, "train.batch": batch}
    assert with_recipe_numbers(saved, step, images_seen)["reconstruction.early_kimg"] == early_kimg
