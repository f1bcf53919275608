"""A pickled torch module as data, and whether its settings are ones that our networks have."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

_LOW_PASS = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64
_LINEAR_LAYERS = ("affine", "embed", "out", "skip")
_CLASSES = (
    *("Generator", "MappingNetwork", "SynthesisNetwork", "SynthesisBlock", "SynthesisLayer", "ToRGBLayer"),
    *("Discriminator", "DiscriminatorBlock", "DiscriminatorEpilogue", "MinibatchStdLayer"),
    *("Conv2dLayer", "FullyConnectedLayer"),
)


class Unsupported(Exception):
    """A network that ours cannot reproduce. Its text continues the words "The generator" or "It"."""


@dataclasses.dataclass
class Module:
    class_name: str
    attributes: dict[str, Any]

    def walk(self, path: str = "") -> Iterator[tuple[str, "Module"]]:
        """This module and all below it, each with its dotted path."""
        yield path, self
        for name, child in self.attributes["_modules"].items():
            if child is not None:
                yield from child.walk(_join(path, name))

    def tensors(self) -> dict[str, np.ndarray]:
        """Every parameter and buffer by its dotted path. A frozen layer keeps its weights as buffers."""
        return {
            _join(path, name): tensor.view()
            for path, module in self.walk()
            for name, tensor in {**module.attributes["_parameters"], **module.attributes["_buffers"]}.items()
            if tensor is not None
        }

    def check_settings(self, *, architecture: str, conv_clamp: float | None) -> None:
        """Raise Unsupported for any setting that changes the result and would not show in a weight's shape."""
        for path, module in self.walk():
            if module.class_name not in _CLASSES:
                raise Unsupported(f"has a {module.class_name}, which is no part of StyleGAN2")
            layer = path.rpartition(".")[2]
            supported = {
                "architecture": architecture,
                "activation": "linear" if layer in _LINEAR_LAYERS else "lrelu",
                "conv_clamp": None if layer == "skip" else conv_clamp,
                "use_noise": True,
                "num_channels": 1,  # of the minibatch standard deviation
            }
            for name, expected in supported.items():
                if (found := module.attributes.get(name, expected)) != expected:
                    raise Unsupported(f"has {name}={found!r} in {path}, where only {expected!r} is supported")
        for path, taps in self.tensors().items():
            if path.endswith("resample_filter") and not (taps.shape == (4, 4) and np.allclose(taps, _LOW_PASS)):
                raise Unsupported("has a resample_filter other than [1, 3, 3, 1], the only one that is supported")


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
