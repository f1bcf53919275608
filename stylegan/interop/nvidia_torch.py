"""The snapshots that NVIDIA's PyTorch trainers write. The source code that they embed is ignored."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from stylegan.interop.layout import LOW_PASS, MAPPING_MULTIPLIER, Variable, is_mapping_layer, noisy_layer, torch_axes
from stylegan.interop.reading import Import, Unsupported, Weights, check_settings
from stylegan.interop.torch_files import is_tensor, tensor_of
from stylegan.interop.unpickling import StandIn, fields_of, scalar_of, walk

KIND = "NVIDIA pickle"

_LINEAR_LAYERS = ("affine", "embed", "out", "skip")
_CLASSES = (
    *("Generator", "MappingNetwork", "SynthesisNetwork", "SynthesisBlock", "SynthesisLayer", "ToRGBLayer"),
    *("Discriminator", "DiscriminatorBlock", "DiscriminatorEpilogue", "MinibatchStdLayer"),
    *("Conv2dLayer", "FullyConnectedLayer"),
)


def recognises(saved: Any) -> bool:
    return bool(_networks(saved).keys() & {"G_ema", "G"})


def read(saved: Any, location: str) -> dict[str, Any]:
    networks = _networks(saved)
    averaged = _Network(networks.get("G_ema") or networks["G"])
    check_not_alias_free(averaged.modules)
    if not {"mapping", "synthesis.b4.conv1"} <= averaged.modules.keys():
        raise Unsupported(f"is a {averaged.modules[''][0]} without the layers of StyleGAN2")
    clamp = scalar_of(averaged.attributes("synthesis.b4.conv1")["conv_clamp"])
    arguments = fields_of(averaged.attributes("synthesis").get("_init_kwargs"))
    imported = Import(
        averaged.as_generator(clamp),
        conv_clamp=clamp,
        half_precision=any(attributes.get("use_fp16") for _, attributes in averaged.modules.values()),
        widths=[(scalar_of(arguments.get("channel_base", 32768)), scalar_of(arguments.get("channel_max", 512)))],
    )
    if "G" in networks:
        with imported.leaving_out("generator in training"):
            imported.add_generator(_Network(networks["G"]).as_generator(clamp))
    if "D" in networks:
        with imported.leaving_out("discriminator"):
            imported.add_discriminator(_Network(networks["D"]).as_discriminator())
    return imported.entries


def variable(path: str) -> Variable:
    """Where NVIDIA's PyTorch classes keep the array at one of our paths. Their layers have the same names as ours."""
    match path.split("/"):
        case ["w_avg"]:
            return Variable("mapping.w_avg")
        case ["noise_const", index]:
            block, layer = noisy_layer(int(index))
            return Variable(f"synthesis.b{block}.{layer}.noise_const")
    return Variable(path.replace("/", "."), torch_axes(path))


def check_not_alias_free(names: Iterable[str]) -> None:
    if any(name.startswith("synthesis.input") for name in names):
        raise Unsupported(
            "is an alias-free StyleGAN3, which has other layers and cannot be converted. Use a network that was "
            "trained with --cfg=stylegan2"
        )


def without_filters(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays without the resampling filters. Raises Unsupported if a filter is not [1, 3, 3, 1]."""
    filters = {name: taps for name, taps in arrays.items() if name.endswith("resample_filter")}
    if any(taps.shape != LOW_PASS.shape or not np.allclose(taps, LOW_PASS) for taps in filters.values()):
        raise Unsupported("has a resample_filter other than [1, 3, 3, 1], the only one that is supported")
    return {name: array for name, array in arrays.items() if name not in filters}


def _networks(saved: Any) -> dict[str, StandIn]:
    networks = {"G_ema": saved} if _is_module(saved) else fields_of(saved)
    return {name: value for name, value in networks.items() if _is_module(value)}


def _is_module(value: Any) -> bool:
    return isinstance(value, StandIn) and "_modules" in _opened(value)[1]


def _opened(module: StandIn) -> tuple[str, dict[str, Any]]:
    """A pickled module's class name and attributes. NVIDIA's own classes come in a wrapper, with their source."""
    fields = fields_of(module)
    if module.name == "torch_utils.persistence._reconstruct_persistent_obj":
        name = fields["class_name"]
        return name if name.isidentifier() else "module with no name", fields_of(fields["state"])
    return module.name.rpartition(".")[2], fields


def _parts(value: Any) -> list[tuple[str, Any]]:
    """A pickled module's parameters, buffers and submodules, as (name, value) pairs.

    Buffers are included because a frozen layer keeps its weights in them.
    """
    attributes = _opened(value)[1] if _is_module(value) else {}
    groups = (fields_of(attributes.get(group)) for group in ("_parameters", "_buffers", "_modules"))
    return [(name, part) for group in groups for name, part in group.items() if part is not None]


class _Network:
    def __init__(self, root: StandIn) -> None:
        parts = {"": root} | walk(root, _parts, ".")
        self.modules = {path: _opened(part) for path, part in parts.items() if not is_tensor(part)}
        self._tensors = {path: part for path, part in parts.items() if is_tensor(part)}

    def attributes(self, path: str) -> dict[str, Any]:
        return self.modules[path][1] if path in self.modules else {}

    def as_generator(self, conv_clamp: float | None) -> Weights:
        return self._weights({"architecture": "skip", "conv_clamp": conv_clamp, "use_noise": True})

    def as_discriminator(self) -> Weights:
        is_orig = self.attributes("b4").get("architecture") == "orig"
        return self._weights({"architecture": "orig" if is_orig else "resnet", "num_channels": 1})

    def _weights(self, supported: dict[str, Any]) -> Weights:
        """The network's weights. Raises Unsupported for an unknown layer class or a setting unlike `supported`.

        `supported` has the settings that change the output and would not show in a weight's shape.
        """
        for path, (class_name, attributes) in self.modules.items():
            if class_name not in _CLASSES:
                raise Unsupported(f"has a {class_name}, which is no part of StyleGAN2")
            settings = supported | {"activation": "linear" if path.rpartition(".")[2] in _LINEAR_LAYERS else "lrelu"}
            found = {name: scalar_of(attributes[name]) for name in settings if name in attributes}
            check_settings(found, settings, f" in {path}")
        arrays = {path: tensor_of(tensor) for path, tensor in self._tensors.items()}
        return Weights(without_filters(arrays), self._variable)

    def _variable(self, path: str) -> Variable:
        """Where this network keeps the array at one of our paths, and the gain that converts it.

        A dense layer scales its weights by its learning rate multiplier. The gain makes up for a multiplier that
        differs from ours.
        """
        stock, ours = variable(path), MAPPING_MULTIPLIER if is_mapping_layer(path) else 1
        theirs = scalar_of(self.attributes(stock.name.rpartition(".")[0]).get("bias_gain", ours))
        return dataclasses.replace(stock, gain=theirs / ours)
