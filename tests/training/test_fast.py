"""`fast` suits the images and the hardware, and no run starts without saying how long it will take."""

import contextlib
import itertools
import logging
import shlex
from unittest import mock

import numpy as np
import pytest
import yaml
from PIL import Image

import stylegan
from stylegan import runtime
from stylegan.checkpoint import read_checkpoint
from stylegan.cli import main
from stylegan.config import keys
from stylegan.config.fast import ON_A_CPU, ON_ACCELERATORS, fast_defaults
from stylegan.networks.architecture import Architecture
from stylegan.training import estimate
from stylegan.training.estimate import RecentPace, duration
from stylegan.training.resolved_config import resolve
from tests.fake import faking
from tests.tiny import REPOSITORY

TWO_CORES = 80e9  # multiply-adds a second


@pytest.fixture
def photos(tmp_path):
    def draw(size, count=20):
        (folder := tmp_path / "my photos").mkdir()
        for number in range(count):
            Image.new("RGB", size, (number, 90, 200)).save(folder / f"{number}.jpg")
        return str(folder)

    with contextlib.chdir(tmp_path), mock.patch.object(estimate, "_measured_rate", return_value=TWO_CORES):
        yield draw


def fast(path, **overrides):
    return stylegan.load_config("fast", {"run_dir": "run", "data.path": path, "eval.copy_check": False} | overrides)


@pytest.mark.parametrize(
    ("size", "resolution", "detail_blocks", "base", "d_base", "kimg"),
    [
        ((500, 333), 256, 2, 2048, 512, 60),
        ((640, 384), "320x192", 2, 2048, 512, 60),
        ((150, 130), 128, 1, 1024, 512, 60),
        ((64, 64), 64, None, 1024, 512, 30),
        ((32, 32), 32, None, 512, 256, 30),
    ],
)
def test_it_trains_at_up_to_256_px_and_judges_at_64(photos, size, resolution, detail_blocks, base, d_base, kimg):
    config, _ = resolve(keys.values_of(fast(photos(size))), write_cache=False)
    model, train = config.model, config.train
    assert (config.data.resolution, config.data.channels, config.feature_d.resolution) == (resolution, 3, 64)
    assert (model.detail_blocks, model.channel_base, model.d_channel_base) == (detail_blocks, base, d_base)
    assert (model.channel_max, train.batch, train.kimg, config.feature_d.reconstruct) == (128, 8, kimg, True)
    assert (model.z_dim, model.w_dim, config.feature_d.width, config.reconstruction.components) == (128, 128, 128, 96)
    assert config.reconstruction.coarse_kimg == (30 if detail_blocks else None)


@pytest.mark.parametrize(("resolution", "detail_blocks"), [(64, None), (128, 1), (256, 2)])
def test_a_source_grows_by_detail_blocks_and_keeps_its_widths(photos, backbone, capsys, resolution, detail_blocks):
    flags = ["--data.path", photos((256, 256)), "--data.resolution", str(resolution), "--feature_d.weights", backbone]
    assert (
        main(["train", "--config", "fast", "--run_dir", "run", "--init.source", "demo-flowers", *flags, "--dry-run"])
        == 0
    )
    printed = yaml.safe_load(capsys.readouterr().out)
    model, numbers = printed["model"], printed["reconstruction"]
    assert (model["z_dim"], numbers["components"], printed["train"]["kimg"]) == (64, 48, 30)
    assert numbers.get("coarse_kimg") == (0 if detail_blocks else None)
    assert (model.get("detail_blocks"), model["channel_base"], model["d_channel_base"]) == (detail_blocks, 1024, 512)


@pytest.mark.slow
def test_a_grown_run_has_the_encoder_of_a_new_one_rotated(photos, backbone):
    given = {"feature_d.weights": backbone, "feature_d.resolution": 32, "model.channel_max": 4, "train.steps": 1}
    path, larger = photos((16, 16)), {"run_dir": "large", "data.resolution": 16, "model.detail_blocks": 1}
    with faking():
        small = stylegan.train(fast(path, **given, **{"data.resolution": 8})).run_dir
        new = stylegan.train(fast(path, **given | larger | {"run_dir": "new"})).run_dir
        grown = stylegan.train(fast(path, **given, **larger, **{"init.source": str(small)})).run_dir
    plain, rotated = (read_checkpoint(run)["encoder"]["kernel"] for run in (new, grown))
    assert not np.allclose(rotated, plain, atol=0.01)
    np.testing.assert_allclose(rotated @ rotated.T, plain @ plain.T, atol=1e-4 * np.square(plain).sum())


def test_a_source_keeps_its_heads_though_the_preset_has_wider_ones(photos, backbone, capsys):
    source = REPOSITORY / "tests" / "fixtures" / "fast1" / "store" / "ckpt_1998.pickle"
    flags = ["--data.path", photos((8, 8)), "--feature_d.weights", backbone, "--init.source", str(source)]
    assert main(["train", "--config", "fast", "--run_dir", "run", *flags, "--dry-run"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["feature_d"]["width"] == 64


def test_a_key_that_is_set_stays(photos):
    given = {"data.resolution": 128, "model.channel_max": 512, "train.batch": 16, "train.lr": 1, "train.steps": 5}
    values = keys.values_of(resolve(keys.values_of(fast(photos((256, 256)), **given)), write_cache=False)[0])
    assert {key: values[key] for key in given} == given and values["train.kimg"] is None


@pytest.mark.parametrize(("batch", "devices"), [(None, 1), (12, 1), (32, 4)])
def test_a_cpu_device_gets_at_least_the_usual_batch(photos, batch, devices):
    with mock.patch.object(runtime, "start") as start:
        resolve(keys.values_of(fast(photos((8, 8)), **{"train.batch": batch})), write_cache=False)
    assert start.call_args_list[0].args == (devices,)


@pytest.mark.parametrize(("devices", "kimg"), [(1, 128), (8, 512)])
def test_a_run_grows_with_the_devices_up_to_four(devices, kimg):
    found = fast_defaults(keys.values_of(fast("x", **{"data.resolution": 64})), ON_A_CPU, devices, 2500)
    assert found["train.kimg"] == kimg


def test_one_accelerator_changes_only_the_width_of_the_generator_and_the_length_of_the_run():
    values = keys.values_of(fast("x", **{"data.resolution": 256}))
    cpu, accelerator = (fast_defaults(values, sizing, 1, 5000) for sizing in (ON_A_CPU, ON_ACCELERATORS))
    assert {key for key in cpu if cpu[key] != accelerator[key]} == {
        "model.channel_base",
        "model.channel_max",
        "train.kimg",
    }


@pytest.mark.parametrize(
    ("devices", "images", "batch", "kimg"),
    [(1, 5000, 8, 4000), (3, 100, 24, 600), (8, 5000, 32, 16000), (5, 100, 40, 600)],
)
def test_accelerators_get_a_wider_and_longer_run_unless_the_images_are_few(devices, images, batch, kimg):
    found = fast_defaults(keys.values_of(fast("x", **{"data.resolution": 256})), ON_ACCELERATORS, devices, images)
    assert (found["train.batch"], found["train.kimg"], found["model.channel_base"]) == (batch, kimg, 4096)


@pytest.mark.parametrize("given", [{"init.source": "demo", "adapt.enabled": True}, {"feature_d.enabled": False}])
def test_it_does_not_reconstruct_while_adapting_or_without_the_backbone(given):
    found = fast_defaults(keys.values_of(fast("x", **given, **{"data.resolution": 256})), ON_ACCELERATORS, 1, 100)
    assert "feature_d.reconstruct" not in found


@pytest.mark.parametrize(
    ("source", "width", "expected"),
    [(None, 512, [0.0075, 10, 0.05, True]), ("demo", 256, [0.0075, 10, 0.05, True]), ("demo", 512, [None] * 4)],
)
def test_only_a_wide_source_is_fine_tuned_more_gently_than_a_new_run(source, width, expected):
    values = keys.values_of(fast("x", **{"init.source": source, "model.channel_max": width, "data.resolution": 64}))
    found = fast_defaults(values, ON_A_CPU, 1, 100)
    names = "train.lr", "train.ema_kimg", "train.ema_rampup", "feature_d.reconstruct"
    assert [found.get(name) for name in names] == expected


def test_a_resume_keeps_the_length_and_the_width(photos, backbone):
    path, pretrained = photos((8, 8)), {"feature_d.weights": backbone}
    with faking():
        assert stylegan.train(fast(path, **pretrained, **{"train.kimg": 0.016, "model.channel_max": 4})).step == 2
        assert stylegan.train(fast(path, **pretrained)).step == 2
        assert stylegan.train(fast(path, **pretrained, **{"train.steps": 3})).step == 3
        assert stylegan.train(fast(path, **pretrained)).step == 3


def test_a_run_with_the_widths_of_an_earlier_preset_resumes_under_this_one(photos, backbone):
    path, given = photos((8, 8)), {"feature_d.weights": backbone, "model.channel_max": 4}
    earlier = {"model.z_dim": 64, "model.w_dim": 64, "feature_d.width": 64, "reconstruction.heads_lr_multiplier": 1}
    with faking():
        stylegan.train(fast(path, **given, **earlier, **{"train.steps": 1}))
        saved = read_checkpoint(stylegan.train(fast(path, **given, **{"train.steps": 2})).run_dir)
    resumed = keys.flatten(saved["config"])
    assert {key: resumed[key] for key in earlier} == earlier


def test_a_run_that_began_with_other_defaults_keeps_its_architecture(photos, backbone):
    path, given = photos((8, 8)), {"feature_d.weights": backbone, "model.channel_max": 4, "train.batch": 8}
    with faking():
        stylegan.train(fast(path, **given, defaults="ada", **{"train.steps": 1}))
        saved = read_checkpoint(stylegan.train(fast(path, **given, **{"train.steps": 2})).run_dir)
    assert saved["step"] == 2 and "encoder" not in saved and saved["architecture"]["d_channel_base"] is None


def test_a_run_of_years_is_warned_of_with_a_command_that_works(photos, backbone, caplog, capsys):
    flags = ["--run_dir", "my run", "--data.path", photos((500, 333)), "--data.fit", "pad", "--dry-run"]
    assert main(["train", "--config", "auto", *flags]) == 0
    assert "# Time: about 3 years" in capsys.readouterr().out
    (warning,) = (record.message for record in caplog.records if record.levelno == logging.WARNING)
    assert "would take about 3 years" in warning
    caplog.clear()
    _, *command = shlex.split(warning.splitlines()[-1])
    assert main([*command, "--feature_d.weights", backbone, "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["data"]["fit"] == "pad" and " minutes for " in printed
    assert "would take" not in caplog.text


def test_a_long_fast_run_is_told_a_length_and_all_before_compiling(photos, backbone, caplog):
    class Stop(stylegan.Callback):
        def on_start(self, step):
            self.said = caplog.text
            self.run.request_stop()

    overrides = {"feature_d.weights": backbone, "train.kimg": 1e6, "model.channel_max": 4}
    with faking(), caplog.at_level(logging.INFO):
        stylegan.train(fast(photos((8, 8)), **overrides), callbacks=[stop := Stop()])
    assert "To end in about 12 hours, add --train.kimg" in stop.said and "Expect about" in stop.said
    assert "Compiling" not in stop.said


def test_the_measured_rate_is_the_products_done_over_the_time_that_they_took(monkeypatch):
    """By this clock each of two devices does three products, and the loop ends at 0.4 s."""
    monkeypatch.setattr(estimate, "time", mock.Mock(perf_counter=itertools.count(0, 0.1).__next__))
    assert estimate._measured_rate.__wrapped__("float32") == pytest.approx(3 * 2 * 512**3 / 0.4)


def test_the_work_of_an_image_is_counted_from_the_layers():
    """One block above the first, with 8 channels in both: 8 + 8 / 4 inputs and the allowance for memory."""
    architecture = Architecture(8, 8, 3, 0, 8, 8, 1, 64, 8, None, "resnet")
    assert estimate.work_per_image(architecture) == (4 + 8) * (16 + 64) * 8 * 9 * (10 + 100)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (1, "1 minute"),
        (1790, "30 minutes"),
        (7000, "117 minutes"),
        (9000, "3 hours"),
        (4e5, "5 days"),
        (1e8, "4 years"),
    ],
)
def test_a_duration_is_rounded_up(seconds, words):
    assert duration(seconds) == words


def test_the_time_left_follows_the_recent_speed():
    pace, seconds_a_step = RecentPace(0, 0), [1] * 1000 + [4] * 30
    for step, seconds in enumerate(np.cumsum(seconds_a_step), 1):
        pace.add(step, seconds)
    assert pace.seconds_for(100) == 400
    pace.add(1031, 2120)
    assert pace.seconds_for(1) == 1000
