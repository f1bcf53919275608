"""Running the same command again continues a run, bit for bit."""

import contextlib
import json
import logging
import shutil

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from PIL import Image

import stylegan
from stylegan.checkpoint import load_checkpoint, read_checkpoint
from stylegan.cli import main
from stylegan.locations import cache_dir
from stylegan.training.trainer import dry_run
from tests.tiny import REPOSITORY, Workplace, leaves

FORMAT_1 = REPOSITORY / "tests" / "fixtures" / "format1"


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level(logging.INFO, "stylegan")


@pytest.fixture(scope="module")
def finished_on_one_device(tmp_path_factory):
    place = Workplace(tmp_path_factory.mktemp("one device"), devices=1)
    status, printed = place.train("--checkpoint.every_steps", 14, env=own_index(place))
    assert status == 0, printed
    return place


def own_index(place):
    """Variables that give a trainer its own index of the compiled programs that all tests share."""
    shared = {"JAX_COMPILATION_CACHE_DIR": str(cache_dir("xla")), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    return shared | {"STYLEGAN_CACHE": str(place.path / "cache")}


def test_twenty_steps_equal_seven_and_then_thirteen(workplace, finished):
    """Both parts cross the end of an epoch, and both run path length and R1. The stop is between two changes of p."""
    workplace.train_here({"train.steps": 7})
    status, printed = workplace.train()

    assert status == 0
    assert "Resuming from step 7" in printed and "for 2 CPU device" in printed
    assert "step 20/20  0.2 kimg" in printed and "step0000020.png" in printed
    assert leaves(workplace.checkpoint(20)) == leaves(finished.checkpoint(20))
    assert workplace.rows() == finished.rows()
    early, late = workplace.rows()[6], workplace.rows()[19]
    assert 0 < early["loss/r1"] != late["loss/r1"] and 0 < early["loss/pl"] != late["loss/pl"]
    assert read_checkpoint(workplace.checkpoint(7))["augment"]["updates"] == 3
    assert 0.5 != early["augment/p"] != late["augment/p"]


@pytest.mark.slow
def test_one_device_resumes_bit_for_bit_and_traces_no_step_again(finished_on_one_device, tmp_path):
    def entries():
        return {entry: entry.stat().st_mtime_ns for entry in unbroken.path.glob("cache/programs/*")}

    unbroken, place = finished_on_one_device, Workplace(tmp_path, devices=1)
    shutil.copytree(unbroken.run, place.run)
    place.checkpoint(20).unlink()
    before = entries()
    status, printed = place.train(env=own_index(unbroken))
    assert status == 0 and "Resuming from step 14" in printed and "for 1 CPU device" in printed
    assert entries() == before and len(before) == 6  # four phases, the end of a step, and the previews
    assert leaves(place.checkpoint(20)) == leaves(unbroken.checkpoint(20)) and place.rows() == unbroken.rows()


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


def test_a_checkpoint_has_no_device_axis_until_it_is_loaded(finished):
    on_host, on_devices = load_checkpoint(finished.checkpoint(20), False), load_checkpoint(finished.checkpoint(20))
    assert on_host["z_latent_anchors"].shape == (16, 8) and on_devices["z_latent_anchors"].shape == (2, 16, 8)
    assert on_host["pl_mean"].shape == () and on_host["pl_mean"] > 0
    assert (on_host["state_G"]["step"], on_host["state_D"]["step"]) == (20 + 5, 20 + 2)


def test_a_finished_run_says_so_and_changes_nothing(fake_resumable):
    before = fake_resumable.files()
    shutil.rmtree(fake_resumable.path / "images")
    status, printed = fake_resumable.train()
    assert status == 0 and "is finished, at step 20" in printed
    assert fake_resumable.files() == before


def test_another_architecture_is_refused_with_the_keys_that_differ(resumable):
    before = resumable.files()
    with pytest.raises(stylegan.InputError) as refusal:
        resumable.train_here({"model.w_dim": 16, "data.resolution": 16, "train.lr": 0.1})
    assert refusal.match("model.w_dim: 8 in the checkpoint, 16 now")
    assert refusal.match("data.resolution: 8 in the checkpoint, 16 now")
    assert "train.lr" not in str(refusal.value)
    assert resumable.files() == before


def test_a_changed_hyperparameter_is_applied_and_reported(resumable, finished, caplog):
    resumable.train_here({"train.kimg": 0.165, "train.lr_d": 1e-30, "augment.p": 0.75, "eval.samples": 9})
    before, after = read_checkpoint(finished.run), read_checkpoint(resumable.run)
    assert after["step"] == 21 and after["augment"]["p"] == 0.75
    assert "Since eval.every_steps is not set, these keys have no effect: eval.samples." in caplog.text
    assert "Changed train.lr_d: null in the checkpoint, 1e-30 now" in caplog.text
    G, D = ([ravel_pytree(saved[name]["params"])[0] for saved in (before, after)] for name in ("state_G", "state_D"))
    assert np.abs(G[0] - G[1]).max() > 1e-3 and np.abs(D[0] - D[1]).max() < 1e-20


def test_a_sweep_over_the_seed_the_rates_and_gamma_compiles_once(workplace, caplog):
    def first_row(**changes):
        workplace.train_here({"train": {"steps": 1} | changes}, go_back_to=0)
        return workplace.rows()[0]

    plain = first_row()
    caplog.clear()
    with jax.log_compiles():
        workplace.train_here({"seed": 1, "train.steps": 1}, go_back_to=0)
        assert workplace.rows()[0]["loss/G"] != plain["loss/G"]
        assert first_row(r1_gamma=0.0032)["loss/r1"] == pytest.approx(2 * plain["loss/r1"])
        assert first_row(lr=0.01)["loss/D"] != plain["loss/D"]
    assert not [line for line in caplog.messages if line.startswith("Compiling jit(update")]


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


def test_derived_values_are_kept_when_what_they_came_from_changes(resumable, caplog):
    with contextlib.chdir(resumable.path):
        printed = dry_run(stylegan.load_config("tiny.yaml", {"train.batch": 16}))
    assert "Unset keys keep the run's values" in caplog.text and "  r1_gamma: 0.0016\n" in printed


def test_moved_data_resumes_exactly_and_silently(resumable, finished, caplog):
    resumable.checkpoint(20).unlink()
    (resumable.path / "images").rename(resumable.path / "elsewhere")
    resumable.train_here({"data.path": "elsewhere"})
    assert leaves(resumable.checkpoint(20)) == leaves(finished.checkpoint(20))
    assert resumable.rows() == finished.rows()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_fewer_images_resume_with_a_warning_but_other_classes_do_not(fake_resumable, caplog):
    (fake_resumable.path / "images" / "rose" / "01.png").unlink()
    fake_resumable.train_here({"train.steps": 21})
    assert "images were removed (22 then, 21 now)" in caplog.text

    (fake_resumable.path / "images" / "rose").rename(fake_resumable.path / "images" / "tulip")
    with pytest.raises(stylegan.InputError, match="New: tulip"):
        fake_resumable.train_here({"train.steps": 22})
    assert fake_resumable.steps_saved() == [20, 21]


@pytest.mark.parametrize(("back_to", "moved"), [(14, [20]), (0, [14, 20])])
def test_going_back_destroys_nothing(fake_resumable, fake_finished, back_to, moved):
    fake_resumable.train_here({"train.steps": 16}, go_back_to=back_to)
    assert fake_resumable.rows() == fake_finished.rows()[:16]
    assert fake_resumable.steps_saved()[-1] == 16
    kept = set(fake_resumable.files().values())
    for path in [
        *map(fake_finished.checkpoint, moved),
        fake_finished.run / "metrics.jsonl",
        fake_finished.run / "samples/step0000020.png",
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


def test_a_run_whose_checkpoints_are_gone_starts_over_only_if_asked_and_keeps_its_metrics(
    fake_resumable, fake_finished
):
    shutil.rmtree(fake_resumable.run / "checkpoints")
    with pytest.raises(stylegan.InputError, match=r"has saved checkpoints, but .* has none"):
        fake_resumable.train_here({"train.steps": 1})
    fake_resumable.train_here({"train.steps": 1}, go_back_to=0)
    assert fake_resumable.rows() == fake_finished.rows()[:1]
    assert (fake_finished.run / "metrics.jsonl").read_bytes() in fake_resumable.files().values()


def test_a_config_of_the_users_own_in_the_run_folder_is_kept(fake_resumable):
    (fake_resumable.run / "config.yaml").write_text("# my notes\n")
    fake_resumable.train_here({"train.steps": 21})
    assert (fake_resumable.run / "config-1.yaml").read_text() == "# my notes\n"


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
def test_a_transparent_rectangle_trains_with_every_phase_and_the_relativistic_loss(workplace):
    overrides = {"data.resolution": "12x8", "data.channels": 4, "data.labels": False, "train.loss": "relativistic"}
    generator = workplace.train_here(overrides | {"train.steps": 5}).generator()
    assert generator.image_shape == (8, 12, 4)
    assert np.asarray(Image.open(workplace.run / "samples/step0000005.png")).shape == (80, 120, 4)
    first, last = workplace.rows()[0], workplace.rows()[-1]
    assert last["skipped_updates"] == 0 and all(last[f"loss/{name}"] > 0 for name in ("G", "D", "pl", "r1"))
    # Softplus is convex, so the mean loss is above the loss of the mean, and far below the logistic 1.39.
    assert np.logaddexp(0, first["logits/fake"] - first["logits/real"]) <= first["loss/D"] < 1.2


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
