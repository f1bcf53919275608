"""`checkpoint.resume_from` continues a run of flaxmodels."""

import contextlib
import logging
import shutil
from pathlib import Path

import pytest

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.gan.from_config import step_config_of
from stylegan.interop import read_network
from stylegan.training.resolved_config import inherit, resolve
from stylegan.training.resume import ResumeSource
from stylegan.training.run_dir import RunDir
from tests.interop.samples import FEW_SHOT, FLAXMODELS, NVIDIA, TENSORFLOW, assert_identical, by_path

ADAPTING = {"checkpoint.resume_from": str(FEW_SHOT), "data.resolution": None, "data.labels": False}


@pytest.mark.slow
def test_a_run_starts_from_its_step_weights_and_moments(workplace, caplog):
    caplog.set_level(logging.INFO, "stylegan")
    theirs = read_network(FLAXMODELS)

    class StopBeforeCompiling(stylegan.Callback):
        def on_start(self, step):
            raise KeyboardInterrupt(step)

    def start(source):
        with pytest.raises(KeyboardInterrupt, match="40"):
            overrides = {"checkpoint.resume_from": source, "train.steps": 41}
            workplace.train_here(overrides, callbacks=[StopBeforeCompiling()])

    start(source := str(shutil.copy(FLAXMODELS, workplace.path)))
    assert "keep the run's values: train.mbstd_group 8, train.lr 0.002, train.r1_gamma 10" in caplog.text
    first = read_checkpoint(workplace.run)
    for name in ("params_ema_G", "w_avg", "noise_const", "pl_mean"):
        assert_identical(by_path(first[name]), by_path(theirs[name]))
    for name in ("state_G", "state_D"):
        assert_identical(by_path(first[name]["params"]), by_path(theirs[name]["params"]))
        assert_identical(by_path(first[name]["opt_state"][0]["nu"]), by_path(theirs[name]["opt_state"][0]["nu"]))

    assert (first["images_seen"], first["state_D"]["opt_state"][0]["count"]) == (40 * 8, 44)

    Path(source).unlink()
    start(source)  # From now on it has a checkpoint of its own, which also decides the model.


@pytest.mark.slow
def test_a_few_shot_run_keeps_its_anchors_and_takes_its_source_from_init(workplace):
    with contextlib.chdir(workplace.path):
        config = stylegan.load_config("tiny.yaml", ADAPTING | {"adapt.enabled": True, "init.source": str(TENSORFLOW)})
        source = ResumeSource.find(config, RunDir(config).checkpoints)
        config, _ = resolve(inherit(config, source), source.progress)
    state, theirs = source.new_state(config, step_config_of(config, label_dim=0)), read_network(FEW_SHOT)
    assert_identical(state.z_latent_anchors, theirs["z_latent_anchors"])
    assert_identical(state.extra["params_source_G"], read_network(TENSORFLOW)["state_G"]["params"])
    assert state.state_D.params.pop("patch")
    assert_identical(by_path(state.state_D.params), by_path(theirs["state_D"]["params"]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (ADAPTING, "Use --config adapt, and name that network in init.source"),
        (ADAPTING | {"adapt.enabled": True, "init.source": str(NVIDIA)}, "not that run's source"),
        ({"checkpoint.resume_from": str(FLAXMODELS), "data.resolution": 16}, "data.resolution: 8 in the checkpoint"),
    ],
)
def test_what_cannot_continue_is_refused_with_nothing_written(workplace, overrides, message):
    with pytest.raises(stylegan.InputError, match=message):
        workplace.train_here(overrides)
    assert not workplace.run.exists()
