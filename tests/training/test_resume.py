"""Running the same command again continues a run, bit for bit."""

import contextlib
import json
import logging
import shutil

import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan.checkpoint import load_checkpoint, read_checkpoint
from stylegan.cli import main
from tests.tiny import REPOSITORY, Workplace, leaves, slow

FORMAT_1 = REPOSITORY / "tests" / "fixtures" / "format1"


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level(logging.INFO, "stylegan")


@pytest.fixture(scope="module")
def finished_on_one_device(tmp_path_factory):
    place = Workplace(tmp_path_factory.mktemp("one device"), devices=1)
    status, place.printed = place.train()
    assert status == 0, place.printed
    return place


@pytest.mark.parametrize("unbroken", [slow("finished_on_one_device"), "finished"])
def test_twenty_steps_equal_seven_and_then_thirteen(unbroken, request, tmp_path):
    """Both parts cross the end of an epoch, and both run path length and R1. The stop is between two changes of p."""
    unbroken = request.getfixturevalue(unbroken)
    place = Workplace(tmp_path, unbroken.devices)
    assert place.train("--train.steps", 7)[0] == 0
    status, printed = place.train()

    assert status == 0
    assert "Resuming from step 7" in printed and f"for {unbroken.devices} CPU device" in printed
    assert leaves(place.checkpoint(20)) == leaves(unbroken.checkpoint(20))
    assert place.rows() == unbroken.rows()
    early, late = place.rows()[6], place.rows()[19]
    assert 0 < early["loss/r1"] != late["loss/r1"] and 0 < early["loss/pl"] != late["loss/pl"]
    assert (
        read_checkpoint(place.checkpoint(7))["augment"]["updates"] == 3
        and 0.5 != early["augment/p"] != late["augment/p"]
    )


@pytest.mark.slow
def test_one_device_and_two_differ_only_by_rounding(finished, finished_on_one_device):
    for one, two in zip(finished_on_one_device.rows()[:5], finished.rows()[:5], strict=True):
        assert one == pytest.approx(two, rel=1e-3, abs=1e-5)


def test_a_run_folder_holds_its_config_checkpoints_pictures_and_metrics(finished):
    assert finished.steps_saved() == [14, 20]
    assert [row["step"] for row in finished.rows()] == list(range(1, 21))
    last = json.loads((finished.run / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["kimg"] == 0.16 and last["time"] > 0 and last["loss/G"] > 0 and last["loss/D"] > 0
    assert stylegan.load_config(finished.run / "config.yaml").train.r1_gamma == 0.0016
    for name in ("reals.png", "augmented.png", "step0000020.png"):
        assert np.asarray(Image.open(finished.run / "samples" / name)).shape == (80, 80, 3)
    assert (finished.run / "samples/augmented.png").read_bytes() != (finished.run / "samples/reals.png").read_bytes()
    assert "<svg" in (finished.run / "report.html").read_text()
    assert "step 20/20  0.2 kimg" in finished.printed and "step0000020.png" in finished.printed


def test_a_checkpoint_has_no_device_axis_until_it_is_loaded(finished):
    on_host, on_devices = load_checkpoint(finished.checkpoint(20), False), load_checkpoint(finished.checkpoint(20))
    assert on_host["z_latent_anchors"].shape == (16, 8) and on_devices["z_latent_anchors"].shape == (2, 16, 8)
    assert on_host["pl_mean"].shape == () and on_host["pl_mean"] > 0
    assert (on_host["state_G"]["step"], on_host["state_D"]["step"]) == (20 + 5, 20 + 2)


def test_a_finished_run_says_so_and_changes_nothing(resumable):
    before = resumable.files()
    shutil.rmtree(resumable.path / "images")
    status, printed = resumable.train()
    assert status == 0 and "is finished, at step 20" in printed
    assert resumable.files() == before


def test_another_architecture_is_refused_with_the_keys_that_differ(resumable):
    before = resumable.files()
    status, printed = resumable.train("--model.w_dim", 16, "--data.resolution", 16, "--train.lr", 0.1)
    assert status == 2
    assert "model.w_dim: 8 in the checkpoint, 16 now" in printed
    assert "data.resolution: 8 in the checkpoint, 16 now" in printed
    assert "train.lr" not in printed
    assert resumable.files() == before


def test_a_changed_hyperparameter_is_applied_and_reported(resumable, caplog):
    resumable.train_here({"train.kimg": 0.165, "train.ema_kimg": 1e-9, "augment.p": 0.75, "eval.samples": 9})
    saved = read_checkpoint(resumable.run)
    assert saved["step"] == 21 and saved["augment"]["p"] == 0.75
    assert "Since eval.every_steps is not set, these keys have no effect: eval.samples." in caplog.text
    assert "Changed train.ema_kimg: 2.5 in the checkpoint, 1e-09 now" in caplog.text
    average, weights = (
        params["synthesis"]["b4"]["const"] for params in (saved["params_ema_G"], saved["state_G"]["params"])
    )
    np.testing.assert_allclose(average, weights, atol=1e-6)


@pytest.mark.slow
def test_a_run_changes_precision_on_resume_and_samples_in_any(resumable, finished):
    resumable.checkpoint(20).unlink()
    resumable.train_here({"train.precision": "bfloat16", "train.steps": 17})
    resumable.train_here()
    for mixed, exact in zip(resumable.rows()[14:], finished.rows()[14:], strict=True):
        assert mixed != exact and mixed["loss/D"] == pytest.approx(exact["loss/D"], rel=0.02)

    exact = stylegan.load(resumable.checkpoint(17)).images(range(8)).astype(int)
    for precision in ("bfloat16", "float16"):
        pixels = stylegan.load(resumable.checkpoint(17), precision=precision).images(range(8))
        assert 0 < np.abs(pixels - exact).mean() < 1


def test_derived_values_are_kept_when_what_they_came_from_changes(resumable):
    status, printed = resumable.train("--train.batch", 16, "--dry-run")
    assert status == 0
    assert "Unset keys keep the run's values" in printed and "  r1_gamma: 0.0016\n" in printed


def test_moved_data_resumes_exactly_and_silently(resumable, finished, caplog):
    resumable.checkpoint(20).unlink()
    (resumable.path / "images").rename(resumable.path / "elsewhere")
    resumable.train_here({"data.path": "elsewhere"})
    assert leaves(resumable.checkpoint(20)) == leaves(finished.checkpoint(20))
    assert resumable.rows() == finished.rows()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_fewer_images_resume_with_a_warning_but_other_classes_do_not(resumable, caplog):
    (resumable.path / "images" / "rose" / "01.png").unlink()
    resumable.train_here({"train.steps": 21})
    assert "images were removed (22 then, 21 now)" in caplog.text

    (resumable.path / "images" / "rose").rename(resumable.path / "images" / "tulip")
    with pytest.raises(stylegan.InputError, match="New: tulip"):
        resumable.train_here({"train.steps": 22})
    assert resumable.steps_saved() == [20, 21]


@pytest.mark.parametrize(("back_to", "moved"), [(14, [20]), (0, [14, 20])])
def test_going_back_destroys_nothing(resumable, finished, back_to, moved):
    resumable.train_here({"train.steps": 16}, go_back_to=back_to)
    assert resumable.rows() == finished.rows()[:16]
    assert resumable.steps_saved()[-1] == 16
    kept = set(resumable.files().values())
    for path in [
        *map(finished.checkpoint, moved),
        finished.run / "metrics.jsonl",
        finished.run / "samples/step0000020.png",
    ]:
        assert path.read_bytes() in kept


@pytest.mark.parametrize("steps_there", [[], [14]])
def test_a_checkpoint_folder_that_is_behind_does_not_take_the_run_back(resumable, steps_there):
    for step in steps_there:
        (resumable.path / "other").mkdir()
        shutil.copy(resumable.checkpoint(step), resumable.path / "other")
    before = resumable.files()
    with pytest.raises(stylegan.InputError, match="has reached step 20"):
        resumable.train_here({"checkpoint.dir": "other"})
    assert resumable.files() == before


def test_a_new_run_does_not_take_over_the_checkpoint_folder_of_another(resumable):
    with pytest.raises(stylegan.InputError, match=r"holds the run of my run \[1\], not of second"):
        resumable.train_here({"run_dir": "second", "checkpoint.dir": str(resumable.run / "checkpoints")})
    assert not (resumable.path / "second").exists()


@pytest.mark.slow
def test_a_run_whose_checkpoints_are_gone_says_so_and_keeps_its_metrics(resumable, finished, caplog):
    shutil.rmtree(resumable.run / "checkpoints")
    resumable.train_here({"train.steps": 1})
    assert "has trained before" in caplog.text and resumable.rows() == finished.rows()[:1]
    assert (finished.run / "metrics.jsonl").read_bytes() in resumable.files().values()


def test_a_config_of_the_users_own_in_the_run_folder_is_kept(resumable):
    (resumable.run / "config.yaml").write_text("# my notes\n")
    resumable.train_here({"train.steps": 21})
    assert (resumable.run / "config-1.yaml").read_text() == "# my notes\n"


def test_an_orbax_export_resumes_bit_for_bit_and_is_then_no_longer_needed(workplace, finished):
    export = workplace.path / "export"
    assert main(["export", "--network", f"{finished.run}:14", "--format", "orbax", "--output", str(export)]) == 0
    workplace.train_here({"checkpoint.resume_from": "export"})
    assert leaves(workplace.checkpoint(20)) == leaves(finished.checkpoint(20))
    assert workplace.rows() == finished.rows()[14:]
    assert len({read_checkpoint(place.run)["meta"]["run_id"] for place in (workplace, finished)}) == 2

    shutil.rmtree(export)
    workplace.train_here({"checkpoint.resume_from": "export"})


@pytest.mark.slow
def test_a_format_1_run_still_samples_and_resumes(workplace):
    """The fixture stands for what users have stored. It is never made again."""
    shutil.copytree(FORMAT_1 / "run", workplace.run)
    expected = np.load(FORMAT_1 / "expected.npz")
    pixels = stylegan.load(workplace.run).images(range(4))
    assert np.abs(pixels.astype(int) - expected["pixels"]).max() <= 1

    with contextlib.chdir(workplace.path):
        stylegan.train(stylegan.load_config(workplace.run / "config.yaml", {"train.steps": 10}))
    assert [row["step"] for row in workplace.rows()] == list(range(1, 11))
    losses = [[row["loss/G"], row["loss/D"], row["loss/pl"]] for row in workplace.rows()[7:]]
    np.testing.assert_allclose(losses, expected["losses_of_steps_8_to_10"], rtol=1e-3)
