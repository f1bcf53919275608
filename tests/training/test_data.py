"""What a run shows and keeps of its data."""

import shutil

import numpy as np
import pytest

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.training.trainer import Trainer
from tests.tiny import AS_FORMAT_1, REPOSITORY


def test_the_real_images_can_be_seen_before_compilation_begins(fake_workplace, monkeypatch):
    def interrupt(_):
        assert (fake_workplace.run / "samples/reals.png").is_file()
        assert "Training images" in (fake_workplace.run / "report.html").read_text(encoding="utf-8")
        raise TimeoutError

    monkeypatch.setattr(Trainer, "_compile", interrupt)
    with pytest.raises(TimeoutError):
        fake_workplace.train_here()


def test_a_checkpoint_keeps_the_range_and_real_label_vectors(fake_workplace):
    rng = np.random.default_rng(0)
    images, poses = rng.uniform(-60, 0, (22, 8, 8, 3)), rng.normal(size=(22, 2)).astype(np.float32)
    np.savez(fake_workplace.path / "poses.npz", images=images, labels=poses)
    for steps in 1, 2:
        fake_workplace.train_here({"data.path": "poses.npz", "train.steps": steps})
    saved = read_checkpoint(fake_workplace.checkpoint(2))
    assert saved["dataset"]["range"] == [images.min(), images.max()]
    assert sorted(saved["label_sample"].tolist()) == sorted(poses.tolist())
    generator = stylegan.load(fake_workplace.run)
    np.testing.assert_array_equal(generator.w([3]), generator.w([3], label=saved["label_sample"][3]))


def test_a_run_of_the_first_release_goes_on_reading_its_data_as_that_did(fake_workplace, caplog):
    shutil.copytree(REPOSITORY / "tests/fixtures/format1/run", fake_workplace.run)
    images = fake_workplace.path / "images"
    rows = (f"{file.relative_to(images)},{number % 3}\n" for number, file in enumerate(images.glob("*/*")))
    (images / "metadata.csv").write_text("file_name,label\n" + "".join(rows))
    for steps in 8, 9:
        assert fake_workplace.train_here(AS_FORMAT_1 | {"train.steps": steps}).step == steps
    assert "Since the checkpoint was saved" not in caplog.text

    fake_workplace.train_here({"train.steps": 1}, go_back_to=0)
    assert read_checkpoint(fake_workplace.checkpoint(1))["dataset"]["class_names"] == ["0", "1", "2"]
