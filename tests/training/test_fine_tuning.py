"""A new run starts from another network: it takes what fits, says what does not, and then needs the source no more."""

import contextlib
import dataclasses
import functools
import http.server
import json
import logging
import shutil

import jax
import numpy as np
import pytest
import yaml
from flax.traverse_util import flatten_dict

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.config.small_data import InitConfig
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import initial_state
from stylegan.interop import read_network
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.generator import build_generator
from stylegan.training.fine_tuning import with_weights_of
from stylegan.training.resolved_config import inherit, resolve
from stylegan.training.resume import ResumeSource
from stylegan.training.run_dir import RunDir
from stylegan.training.trainer import dry_run
from tests.interop.samples import serving
from tests.tiny import REPOSITORY, tiny_step

RGB, GREY = (str(REPOSITORY / "tests/interop" / f"nvidia_{name}.pkl") for name in ("rgb32", "grey16_conditional"))
EXPORT = str(REPOSITORY / "tests/fixtures/safetensors1/generator.safetensors")
FROM_THE_SOURCE = {"data.resolution": None, "augment.kimg": None}


@pytest.fixture
def begin(workplace, caplog):
    """The settled config and first state of the tiny run, with overrides."""
    caplog.set_level(logging.INFO, "stylegan")

    def begin(overrides):
        with contextlib.chdir(workplace.path):
            config = stylegan.load_config("tiny.yaml", FROM_THE_SOURCE | overrides)
            source = ResumeSource.find(config, RunDir(config).checkpoints)
            config, dataset = resolve(inherit(config, source))
        return config, source.new_state(config, step_config_of(config, dataset.info.label_dim))

    return begin


def weights(params_G, params_D):
    return flatten_dict({"G": params_G, "D": params_D}, sep="/")


def not_taken(state, source):
    """The layers that have an array unlike the source's."""
    source = read_network(source)
    theirs = weights(source["state_G"]["params"], source["state_D"]["params"])
    ours = weights(state.state_G.params, state.state_D.params)
    return {path.rpartition("/")[0] for path in ours if not np.array_equal(ours[path], theirs.get(path))}


def test_the_architecture_comes_from_the_source_and_the_run_is_new(begin, caplog):
    config, state = begin({"init.source": RGB, "data.labels": False})
    assert (config.data.resolution, config.model.w_dim, config.model.channel_max) == (32, 24, 12)
    assert "model.w_dim is 24, not 8" in caplog.text
    assert (config.augment.kimg, config.train.ema_rampup) == (100, None)
    assert not_taken(state, RGB) == set()
    source = read_network(RGB)
    for name in ("params_ema_G", "w_avg", "noise_const"):
        jax.tree.map(np.testing.assert_array_equal, getattr(state, name), source[name])
    assert state.step == 0 and not any(np.any(leaf) for leaf in jax.tree.leaves(state.state_D.opt_state))


def test_a_preset_gives_way_to_the_source_and_to_the_defaults_of_fine_tuning(workplace, caplog):
    caplog.set_level(logging.INFO, "stylegan")
    paths = {"run_dir": str(workplace.run), "data.path": str(workplace.path / "images"), "init.source": RGB}
    config = yaml.safe_load(dry_run(stylegan.load_config("cifar10", paths)))
    assert (config["model"]["discriminator"], config["model"]["channel_base"]) == ("resnet", 128)
    assert (config["augment"]["kimg"], config["train"]["ema_rampup"]) == (100, None)
    assert config["data"]["channels"] == 3
    with pytest.raises(stylegan.InputError, match=r"It comes from init\.source, so lower data\.resolution"):
        dry_run(stylegan.load_config("paper256", paths))
    assert "data.resolution is 256 here, but 32 in the source" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "layers"),
    [
        ({"init.source": RGB}, None),
        ({"init.source": RGB, "data.resolution": 16}, "D/b16/fromrgb"),
        ({"init.source": RGB, "init.only": "G"}, "D/b32/fromrgb, D/b32/conv0"),
        ({"init.source": EXPORT}, "D/b8/fromrgb, D/b8/conv0"),
    ],
)
def test_freezing_a_layer_that_the_source_did_not_give_is_warned_of(begin, caplog, overrides, layers):
    begin({"init.freeze_d": 2} | overrides)
    warnings = [line for line in caplog.messages if "freeze_d" in line]
    assert warnings == ([f"init.freeze_d freezes new layers, which will stay random: {layers}."] if layers else [])


@pytest.mark.parametrize(
    "overrides",
    [
        {"adapt.anchors": 3},
        {"augment.mode": "fixed", "augment.target": 0.3},
        {"augment.mode": "none", "augment.p": None, "augment.groups": "blit"},
    ],
)
def test_a_key_whose_feature_is_off_is_warned_of(begin, caplog, overrides):
    begin({"init.source": RGB} | overrides)
    assert f"these keys have no effect: {list(overrides)[-1]}." in caplog.text


def test_a_trained_run_gives_its_weights_but_not_its_progress(begin, finished):
    _, state = begin({"init.source": str(finished.run), "augment.p": None})
    assert not_taken(state, finished.run) == set()
    progress = state.step, state.images_seen, state.pl_mean, state.augment, state.state_G.opt_state
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(progress))


def test_labels_added_to_an_unconditional_network_leave_its_styles_as_they_were(begin, caplog):
    _, state = begin({"init.source": RGB})
    assert "the source lacks them: G/mapping/embed, D/mapping." in caplog.text and "shape: D/b4/out." in caplog.text
    z = np.random.default_rng(0).normal(size=(2, 16))
    ours = state.state_G.apply_fn({"params": state.params_ema_G}, z, np.eye(2), method="map")
    theirs = state.state_G.apply_fn({"params": read_network(RGB)["params_ema_G"]}, z, z[:, :0], method="map")
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "new", "listed"),
    [
        ({"data.channels": 1}, ["torgb", "fromrgb"], "other classes or channels: "),
        ({"data.resolution": 16}, ["D/b16/fromrgb"], "no place here: G/synthesis/b32, D/b32."),
        ({"data.resolution": 64}, ["b64"], "lacks them: G/synthesis/b64, D/b64."),
        ({"init.only": "G"}, ["D/"], "not asked for: D."),
        ({"init.ignore": "G/mapping,D/b4"}, ["G/mapping", "D/b4/"], "not asked for: G/mapping, D/b4."),
    ],
)
def test_what_does_not_fit_or_is_not_wanted_is_new_and_listed(begin, caplog, overrides, new, listed):
    _, state = begin({"init.source": RGB, "data.labels": False} | overrides)
    layers = not_taken(state, RGB)
    assert all(any(part in layer for part in new) for layer in layers)
    assert all(any(part in layer for layer in layers) for part in new)
    assert listed in caplog.text


def drawn(entries, architecture, labels):
    """Float images of four latents."""
    z = np.random.default_rng(0).normal(size=(4, architecture.z_dim))
    network = build_generator(architecture, Compute(Convolutions()))
    return jax.jit(network.apply)({"params": entries["params_ema_G"]}, z, labels, entries["noise_const"])


def before_and_after(source, labels_before, labels_after, classes=(), **changes):
    """The images of a source, and those of a run that begins from it with another architecture."""
    saved = read_network(source)
    theirs = Architecture(**saved["architecture"])
    config = dataclasses.replace(tiny_step()[0], architecture=dataclasses.replace(theirs, **changes))
    state = with_weights_of(saved, InitConfig(source=source), initial_state(config, 0), config, classes)
    return drawn(saved, theirs, labels_before), drawn(state.ema(), config.architecture, labels_after)


def test_a_grey_source_grown_to_rgba_at_twice_the_size_begins_with_its_own_pictures():
    labels = np.eye(4, read_network(GREY)["architecture"]["label_dim"])
    grey, grown = before_and_after(GREY, labels, labels, width=32, height=32, channels=4)
    np.testing.assert_allclose(grown[..., :3], np.repeat(Convolutions().upsample(grey), 3, axis=3), atol=1e-4)
    np.testing.assert_array_equal(grown[..., 3], 1)


def test_classes_are_matched_by_name_and_the_others_take_what_is_left(caplog):
    caplog.set_level(logging.INFO, "stylegan")
    classes = "rose", "aster", "tulip"  # The source has daisy and rose.
    before, after = before_and_after(EXPORT, np.eye(2)[[1, 0, 1, 0]], np.eye(3)[[0, 1, 0, 1]], classes, label_dim=3)
    np.testing.assert_allclose(after, before, atol=1e-4)
    assert "rose from rose, aster from daisy" in caplog.text and "tulip from random weights" in caplog.text


def test_colour_photos_stay_in_colour_from_a_grey_source_whose_discriminator_sees_their_mean(begin):
    config, state = begin({"init.source": GREY})
    ours, theirs = (
        params["b16"]["fromrgb"]["weight"] for params in (state.state_D.params, read_network(GREY)["state_D"]["params"])
    )
    assert config.data.channels == 3
    np.testing.assert_allclose(np.float32([0.1, 0.2, 0.6]) @ ours[0, 0] / 3**0.5, 0.3 * theirs[0, 0, 0], atol=1e-6)


def test_a_source_with_no_discriminator_is_reported(begin, caplog):
    _, state = begin({"init.source": EXPORT})
    assert "has no discriminator" in caplog.text
    jax.tree.map(np.testing.assert_array_equal, state.state_G.params, read_network(EXPORT)["params_ema_G"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"init.source": "nowhere.pkl"}, "nowhere.pkl"),
        ({"init.source": RGB, "init.only": "G/maping"}, "names no weights. Use G, D, or a part: G/mapping"),
        ({"init.source": EXPORT, "init.only": "D"}, "None of the weights"),
        ({"init.source": RGB, "init.freeze_d": 11}, "has 10 layers to freeze"),
        ({"init.freeze_d": 2}, "Set init.source too"),
        ({"checkpoint.resume_from": RGB}, "name it in init.source"),
    ],
)
def test_a_bad_source_is_refused_with_nothing_written(workplace, overrides, message):
    with pytest.raises(stylegan.InputError, match=message):
        workplace.train_here(FROM_THE_SOURCE | overrides)
    assert not workplace.run.exists()


def test_once_the_run_has_a_checkpoint_the_source_is_not_needed(workplace, finished, caplog):
    """It has the tiny run's settings, so it shares its compiled step."""
    shutil.copy(finished.checkpoint(20), workplace.path / "source.pickle")
    overrides = {"init.source": "source.pickle", "model.w_dim": 64, "train.ema_rampup": 0.05}
    workplace.train_here(overrides | {"train.steps": 1})
    (workplace.path / "source.pickle").unlink()
    caplog.set_level(logging.INFO, "stylegan")
    caplog.clear()
    workplace.train_here(overrides | {"train.steps": 2})
    assert workplace.steps_saved() == [1, 2] and not [r for r in caplog.records if r.levelno >= logging.WARNING]
    assert "comes from the source: model.w_dim is 8, not 64" in caplog.text
    tuned, source = (
        read_checkpoint(run)["state_G"]["params"]["synthesis"]["b4"] for run in (workplace.run, finished.run)
    )
    assert 0 < np.abs(tuned["const"] - source["const"]).max() < 0.02


@pytest.mark.parametrize("key", ["init.source", "checkpoint.resume_from"])
def test_the_signature_of_a_url_is_neither_printed_nor_stored(fake_workplace, fake_finished, caplog, monkeypatch, key):
    caplog.set_level(logging.INFO, "stylegan")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    first = 1 if key == "init.source" else 21
    with serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=fake_finished.run)) as server:
        url = f"{server.url}/checkpoints/ckpt_20.pickle"
        for steps in (first, first + 1):
            fake_workplace.train_here({key: f"{url}?key=hunter{steps}", "train.ema_rampup": 0.05, "train.steps": steps})
    files = fake_workplace.files()
    assert url.encode() in files[fake_workplace.run / "config.yaml"]
    assert not [path for path, content in files.items() if b"hunter" in content]
    assert "hunter" not in caplog.text and not [r for r in caplog.records if r.levelno >= logging.WARNING]


@pytest.mark.slow
@pytest.mark.parametrize("source", [RGB, GREY])
def test_an_nvidia_pickle_is_fine_tuned_with_the_first_layers_frozen(workplace, source):
    plain = {"train.steps": 2, "train.pl_weight": 0, "train.r1_gamma": 0, "augment.mode": "none"}
    plain |= {"data.channels": 3 if source == RGB else 1}
    workplace.train_here(FROM_THE_SOURCE | plain | {"init.source": source, "init.freeze_d": 2})
    before, after = (flatten_dict(read_network(n)["state_D"]["params"], sep="/") for n in (source, workplace.run))
    top = "b32" if source == RGB else "b16"
    unchanged = {path for path in after if path in before and after[path].tobytes() == before[path].tobytes()}
    assert unchanged == {f"{top}/{layer}/{name}" for layer in ("fromrgb", "conv0") for name in ("weight", "bias")}
    assert json.dumps(workplace.rows(), allow_nan=False) and stylegan.load(workplace.run).class_names == (
        "daisy",
        "rose",
    )
