"""Weights in the layout of the default backbone, so that a test needs no download."""

import safetensors.numpy

from stylegan.features.resnet import RESNETS
from tests.metrics import seeded


def write_backbone(file, salt=""):
    shapes = RESNETS["timm/resnet18.a1_in1k"].shapes()
    safetensors.numpy.save_file({name: seeded.tensor(salt + name, shape) for name, shape in shapes.items()}, file)
    return str(file)
