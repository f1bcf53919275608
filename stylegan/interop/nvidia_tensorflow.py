"""The pickles of NVIDIA's TensorFlow trainers, stylegan2 and stylegan2-ada.

They are also what `--format nvidia` writes: NVIDIA's PyTorch programs read them, and unlike a PyTorch snapshot such a
file needs none of NVIDIA's source text in it.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stylegan.interop import pickling, writing
from stylegan.interop.layout import CHW, MAPPING_MULTIPLIER, Variable
from stylegan.interop.reading import Import, Unsupported, Weights, check_settings
from stylegan.interop.unpickling import StandIn, array_of, fields_of, scalar_of, walk
from stylegan.networks.architecture import Architecture

KIND = "TensorFlow-era pickle"

_NETWORK = "dnnlib.tflib.network.Network"
_PROGRESSIVE_GAN_NETWORK = "tfutil.Network"
_COMPONENTS = "mapping", "synthesis"
_GENERATOR_LAYERS = {"conv0": "Conv0_up", "conv1": "Conv1", "torgb": "ToRGB"}
_DISCRIMINATOR_LAYERS = {
    **{"fromrgb": "FromRGB", "conv0": "Conv0", "conv1": "Conv1_down", "skip": "Skip"},
    **{"conv": "Conv", "fc": "Dense0"},
}
_SETTINGS = {"resample_kernel": [1, 3, 3, 1], "nonlinearity": "lrelu"}
_GENERATOR_SETTINGS = {
    **_SETTINGS,
    **{"architecture": "skip", "mapping_nonlinearity": "lrelu", "use_noise": True, "normalize_latents": True},
}


def recognises(saved: Any) -> bool:
    networks = saved if isinstance(saved, tuple | list) else [saved]
    return len(networks) in (1, 3) and _is_network(networks[-1])


def read(saved: Any, location: str) -> dict[str, Any]:
    """Convert an unpickled file to checkpoint entries. `saved` is G, D and the averaged Gs, or Gs alone."""
    *others, averaged = saved if isinstance(saved, tuple | list) else [saved]
    weights, settings = _generator(averaged), _settings(averaged)
    imported = Import(
        weights,
        conv_clamp=scalar_of(settings.get("conv_clamp")),
        half_precision=bool(settings.get("num_fp16_res")) or settings.get("dtype") == "float16",
        widths=[(2 * int(scalar_of(settings.get("fmap_base", 16384))), scalar_of(settings.get("fmap_max", 512)))],
    )
    names = fields_of(averaged).get("class_names")  # which only our exports have
    if isinstance(names, list) and len(names) in (0, imported.architecture.label_dim):
        imported.entries["dataset"]["class_names"] = [name for name in names if isinstance(name, str)]
    if others and _is_network(others[0]):
        with imported.leaving_out("generator in training"):
            imported.add_generator(_generator(others[0]))
    if others and _is_network(others[1]):
        with imported.leaving_out("discriminator"):
            imported.add_discriminator(_discriminator(others[1]))
    return imported.entries


def encode(entries: dict[str, Any]) -> bytes:
    architecture = writing.stock(Architecture(**entries["architecture"]), "d_dense_features")
    writing.check_square(architecture)
    if architecture.discriminator != "orig":  # A discriminator of a program's own is replaced by a new one.
        architecture = dataclasses.replace(architecture, discriminator="resnet")
    shared = {
        "resolution": architecture.width,
        "num_channels": architecture.channels,
        "label_size": architecture.label_dim,
        "conv_clamp": architecture.conv_clamp,
    }
    settings_G = shared | {
        "fmap_base": architecture.channel_base // 2,
        "fmap_max": architecture.channel_max,
        "latent_size": architecture.z_dim,
        "dlatent_size": architecture.w_dim,
        "mapping_layers": architecture.mapping_layers,
    }
    settings_D = shared | {
        "fmap_base": (architecture.d_channel_base or architecture.channel_base) // 2,
        "fmap_max": architecture.d_channel_max or architecture.channel_max,
        "architecture": architecture.discriminator,
        "mbstd_group_size": entries.get("config", {}).get("train", {}).get("mbstd_group") or 4,
    }
    if architecture.label_dim:
        settings_D |= {"mapping_layers": architecture.d_mapping_layers, "mapping_lrmul": MAPPING_MULTIPLIER}

    def generator(arrays: writing.Arrays) -> StandIn:
        network = _network(writing.in_layout(arrays, _generator_variable), settings_G, _COMPONENTS)
        network.state["class_names"] = list(entries["dataset"]["class_names"])
        return network

    averaged, live = generator(writing.averaged_generator(entries)), writing.live_generator(entries)
    arrays_D = writing.in_layout(writing.discriminator(entries, architecture, "NVIDIA's code"), _discriminator_variable)
    return pickling.dumps((generator(live) if live else averaged, _network(arrays_D, settings_D), averaged), protocol=3)


def _network(variables: writing.Arrays, settings: dict[str, Any], components: tuple[str, ...] = ()) -> StandIn:
    parts: dict[str, writing.Arrays] = {name: {} for name in components}
    own = []
    for name, array in variables.items():
        owner, _, inner = name.partition("/")
        if owner in parts:
            parts[owner][inner] = array
        else:
            own.append((name, pickling.pickled_array(array)))
    state = {
        "origin": writing.MARK,
        "version": 5,
        "static_kwargs": settings,
        "components": {name: _network(part, {}) for name, part in parts.items()},
        "variables": own,
    }
    return StandIn(_NETWORK, (), state)


def _is_network(value: Any) -> bool:
    return isinstance(value, StandIn) and value.name in (_NETWORK, _PROGRESSIVE_GAN_NETWORK)


def _settings(network: StandIn) -> dict[str, Any]:
    return fields_of(fields_of(network).get("static_kwargs"))


def _variables(network: StandIn) -> dict[str, np.ndarray]:
    """A TensorFlow network's arrays by name. Those of its components are prefixed, as in `mapping/Dense0/bias`."""

    def parts(value: Any) -> Iterator[tuple[str, Any]]:
        if _is_network(value):
            yield from fields_of(value)["variables"]
            yield from fields_of(fields_of(value).get("components")).items()

    found = walk(network, parts, "/")
    return {name: array_of(part) for name, part in found.items() if name != "lod" and not _is_network(part)}


def _generator(network: StandIn) -> Weights:
    variables, settings = _variables(network), _settings(network)
    if not any(name.endswith("/mod_weight") for name in variables):
        raise Unsupported("is a StyleGAN 1 or a Progressive GAN, which has other layers and cannot be converted")
    if any("_lod" in name for name in variables):
        raise Unsupported("grew progressively (ToRGB_lod), as StyleGAN2's configs A to D do. Use config E or F")
    if "mapping/LabelConcat/weight" in variables:
        raise Unsupported(
            "joins its label to z before normalising (LabelConcat), as only NVlabs/stylegan2 does. Conditional "
            "networks of NVlabs/stylegan2-ada are supported"
        )
    check_settings(settings, _GENERATOR_SETTINGS)
    multiplier = float(scalar_of(settings.get("mapping_lrmul", 0.01)))
    return Weights(variables, functools.partial(_generator_variable, multiplier=multiplier))


def _discriminator(network: StandIn) -> Weights:
    settings = _settings(network)
    check_settings(settings, _SETTINGS | {"mbstd_num_features": 1})
    multiplier = float(scalar_of(settings.get("mapping_lrmul", 0.1)))
    return Weights(_variables(network), functools.partial(_discriminator_variable, multiplier=multiplier))


def _generator_variable(path: str, multiplier: float = MAPPING_MULTIPLIER) -> Variable:
    match path.split("/"):
        case ["w_avg"]:
            return Variable("dlatent_avg")
        case ["noise_const", index]:
            return Variable(f"synthesis/noise{index}", extra_axes=(0, 1))
        case ["mapping", "embed", name]:
            return Variable(f"mapping/LabelEmbed/{name}")
        case ["mapping", layer, name]:
            return Variable(f"mapping/{layer.replace('fc', 'Dense')}/{name}", gain=multiplier / MAPPING_MULTIPLIER)
        case ["synthesis", "b4", "const"]:
            return Variable("synthesis/4x4/Const/const", CHW, extra_axes=(0,))
    _, block, layer, *affine, name = path.split("/")
    scope = f"synthesis/{_scope(block)}/{'Conv' if (block, layer) == ('b4', 'conv1') else _GENERATOR_LAYERS[layer]}"
    if affine:
        return Variable(f"{scope}/mod_{name}", offset=1 if name == "bias" else 0)
    return Variable(f"{scope}/{name}", flipped=(layer, name) == ("conv0", "weight"))


def _discriminator_variable(path: str, multiplier: float = MAPPING_MULTIPLIER) -> Variable:
    block, layer, name = path.split("/")
    if layer in ("embed", "out"):
        return Variable(f"{'LabelEmbed' if layer == 'embed' else 'Output'}/{name}")
    if block == "mapping":
        return Variable(f"{layer.replace('fc', 'Mapping')}/{name}", gain=multiplier / MAPPING_MULTIPLIER)
    return Variable(f"{_scope(block)}/{_DISCRIMINATOR_LAYERS[layer]}/{name}")


def _scope(block: str) -> str:
    return f"{block[1:]}x{block[1:]}"
