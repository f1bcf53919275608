"""Reading and comparing pictures."""

import numpy as np
from PIL import Image


def read(path):
    """[H, W, C]"""
    with Image.open(path) as image:
        return np.atleast_3d(image)


def cells(picture, shape):
    """Cut a grid into [rows, columns, H, W, C]."""
    height, width, channels = shape
    return picture.reshape(len(picture) // height, height, -1, width, channels).swapaxes(1, 2)


def distance(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a).astype(int) - np.asarray(b)).max()


def psnr(a, b):
    assert np.shape(a) == np.shape(b)
    return 10 * np.log10(255**2 / max(np.mean(np.square(np.asarray(a, float) - b)), 1e-9))
