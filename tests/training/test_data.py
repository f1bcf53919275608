"""What a run shows and keeps of its data."""

import shutil

import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.training.trainer import Trainer
from tests.data.drawing import sprite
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


def test_a_run_inside_its_data_keeps_its_images_and_its_range(fake_workplace, caplog):
    def add_image(name, white):
        Image.fromarray(np.random.default_rng(white).integers(0, white, (8, 8), np.uint16)).save(scans / name)

    (scans := fake_workplace.path / "scans").mkdir()
    for number in range(8):
        add_image(f"{number}.png", 4000 + number)
    keys = {"data.path": "scans", "run_dir": "scans/runs/mine"}
    fake_workplace.train_here(keys | {"train.steps": 1})
    add_image("bright.png", 9000)
    fake_workplace.train_here(keys | {"train.steps": 2})
    saved = read_checkpoint(scans / "runs/mine/checkpoints/ckpt_2.pickle")["dataset"]
    assert (saved["count"], saved["label_dim"], saved["range"]) == (9, 0, [0, 4095])
    assert "1 added, 0 removed and 8 the same" in caplog.text


def test_a_run_on_pixel_art_previews_it_and_stays_pixel_art_when_other_images_are_added(fake_workplace, caplog):
    sprites = np.stack([sprite(seed) for seed in range(8)])
    keys = {"data.path": "sprites.npy", "data.channels": 3, "data.labels": False}
    np.save(fake_workplace.path / "sprites.npy", sprites)
    fake_workplace.train_here(keys | {"train.steps": 1})
    noise = np.random.default_rng(0).integers(0, 256, sprites[:5].shape, np.uint8)
    np.save(fake_workplace.path / "sprites.npy", np.concatenate([sprites, noise]))
    fake_workplace.train_here(keys | {"train.steps": 2})
    assert "Changed data" not in caplog.text
    assert read_checkpoint(fake_workplace.checkpoint(2))["config"]["data"]["pixel_art"] is True
    with Image.open(fake_workplace.run / "samples/step0000002.png") as preview:
        assert len(preview.crop((0, 0, 8, 8)).getcolors()) == 5
    assert len(Image.fromarray(stylegan.load(fake_workplace.run).images([0])[0]).getcolors()) == 5
    assert 'class="pictures pixel-art"' in (fake_workplace.run / "report.html").read_text(encoding="utf-8")
