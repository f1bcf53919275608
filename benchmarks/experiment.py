"""What the two experiments on Fashion-MNIST share: training by the real command, and measuring in pixels."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fashion_mnist
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.distance import cdist

import stylegan
from stylegan.images import grid
from stylegan.metrics import fid

# The quickstart at half its width and without labels, so that a run takes minutes on a CPU.
SMALL = "--config", "quickstart", "--model.channel_max", 32, "--data.labels", "false"
SAMPLES = 2000
_COMPONENTS = 64
_ENLARGED, _TITLE_PIXELS = 2, 22


def options_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the runs and the picture; an interrupted experiment resumes")
    parser.add_argument("--idx-folder", type=Path, default=fashion_mnist.DEBIAN_FOLDER)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def train(runs: dict[Path, Sequence[Any]]) -> None:
    """Train into each folder with its flags. Several runs go side by side, on one device each."""
    environment = os.environ | ({"JAX_NUM_CPU_DEVICES": "1"} if len(runs) > 1 else {})
    command = sys.executable, "-m", "stylegan", "train", "--run_dir"
    trainers = [subprocess.Popen([*command, run, *map(str, flags)], env=environment) for run, flags in runs.items()]
    statuses = [trainer.wait() for trainer in trainers]
    if any(statuses):
        sys.exit("A run did not finish.")


def sample(run: Path, step: int) -> np.ndarray:
    return stylegan.load(f"{run}:{step}").images(range(SAMPLES))[..., 0]


def recent_mean(run: Path, key: str, step: int) -> float:
    """Over the 250 steps up to `step`."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return float(np.mean([row.get(key, 0) for row in rows if step - 250 < row["step"] <= step]))


def vectors(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / 255


def pixel_distance(reals: np.ndarray, fakes: np.ndarray) -> float:
    """The Fréchet distance in the top principal components of the reals' pixels, which run from 0 to 1."""
    basis = np.linalg.eigh(np.cov(vectors(reals).T))[1][:, -_COMPONENTS:]
    return fid(vectors(reals) @ basis, vectors(fakes) @ basis)


def nearest(images: np.ndarray, training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each image, which training image or its mirror image is closest, and how far that is."""
    distances = np.minimum(*(cdist(vectors(images), vectors(side)) for side in (training, training[:, :, ::-1])))
    return distances.argmin(axis=1), distances.min(axis=1)


def save_picture(path: Path, panels: dict[str, np.ndarray], columns: int) -> None:
    """Grids of images, one below the other, each under its title."""
    strips = []
    for title, images in panels.items():
        pixels = grid(images[..., None], columns)[..., 0].repeat(_ENLARGED, axis=0).repeat(_ENLARGED, axis=1)
        heading = Image.new("L", (pixels.shape[1], _TITLE_PIXELS), "white")
        ImageDraw.Draw(heading).text((2, 3), title, font_size=14)
        strips += [np.asarray(heading), pixels]
    Image.fromarray(np.concatenate(strips)).save(path, optimize=True)
