"""Small pictures whose content a test can recognise, and short ways to load them."""

import io
import logging
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from stylegan.config.data import DataConfig
from stylegan.data import open_dataset

ROOT = Path(__file__).parents[2]
COLOURS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)


def quadrants(width=64, height=32):
    """Red and green above blue and white: every flip and turn of it looks different."""
    return Image.fromarray(COLOURS.repeat(height // 2, 0).repeat(width // 2, 1))


def sprite(seed, size=(16, 16)):
    """An outlined creature in four colours, as RGBA. Random colours hide under its transparent background."""
    rng, (width, height) = np.random.default_rng(seed), size
    image = Image.fromarray(rng.integers(0, 256, (height, width, 4), np.uint8) * np.uint8([1, 1, 1, 0]))
    pen = ImageDraw.Draw(image)
    pen.ellipse((1, 1, width - 2, height - 2), (int(rng.integers(150, 256)), 90, seed % 256), "#102030")
    pen.rectangle((width // 2 - 1, height // 2, width // 2 + 1, height // 2 + 1), "#20e040")
    pen.point((width // 3, height // 3), "white")
    return image


def assert_quadrants(pixels):
    height, width, _ = pixels.shape
    np.testing.assert_allclose(pixels[height // 4 :: height // 2, width // 4 :: width // 2], COLOURS, atol=12)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def shade(level, size=(8, 8), mode="RGB"):
    """A PNG of one grey level, which identifies it after any resizing."""
    return encoded(Image.new("L", size, level).convert(mode))


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_tar(path, files, compression=""):
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def load(path, *, write_cache=True, **keys):
    return open_dataset(DataConfig(path=str(path), **keys), write_cache=write_cache)


def everything(dataset):
    return dataset.images(range(len(dataset)))


def shades(dataset):
    return everything(dataset)[:, 0, 0, 0].tolist()


def classes(dataset):
    return [dataset.info.class_names[index] for index in dataset.labels(range(len(dataset))).argmax(1)]


def warned(log):
    return "\n".join(record.getMessage() for record in log.records if record.levelno >= logging.WARNING)


def python(code, *arguments):
    """A real process, with both of its outputs on one pipe."""
    command = [sys.executable, "-u", "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
