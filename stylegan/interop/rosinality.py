"""The `.pt` files of rosinality/stylegan2-pytorch, from its trainer and from its converter."""

import dataclasses
import functools
import logging
import math
from typing import Any

import numpy as np

from stylegan.interop import torch_files, writing
from stylegan.interop.layout import CHW, LOW_PASS, MAPPING_MULTIPLIER, OIHW, Shape, Variable, level, torch_axes
from stylegan.interop.reading import Import, Pending, Unsupported, Weights
from stylegan.interop.unpickling import fields_of, scalar_of
from stylegan.networks.architecture import Architecture

log = logging.getLogger(__name__)

KIND = "rosinality checkpoint"

_CONSTANT_NAMES = {"input.input", "module.input.input"}
_CHANNEL_BASE, _CHANNEL_MAX = 16384, 512  # The base is multiplied by rosinality's channel_multiplier.
_SCRIPTS_MAPPING = 512, 8  # The width and depth that its scripts build.
_W_AVG_SAMPLES = 4096  # As many latents as rosinality's generate.py averages.
# Its layers are sequences of a blur, a convolution and an activation, of which the last has the bias.
_DISCRIMINATOR_LAYERS = {"fromrgb": ("0", 0), "conv0": ("conv1", 0), "conv1": ("conv2", 1), "skip": ("skip", 1)}


def recognises(saved: Any) -> bool:
    return bool(_networks(saved).keys() & {"g_ema", "g"})


def read(saved: Any, location: str) -> dict[str, Any]:
    networks, fields = _networks(saved), fields_of(saved)
    arrays = _arrays(networks.get("g_ema") or networks["g"])
    if any(".iwt." in name for name in arrays):
        raise Unsupported("is a SWAGAN, which draws wavelets and cannot be converted")
    if fields.get("latent_avg") is not None:
        arrays["latent_avg"] = torch_files.tensor_of(fields["latent_avg"]).squeeze()
    multiplier = int(scalar_of(fields_of(fields.get("args")).get("channel_multiplier", 2)))
    imported = Import(
        Weights(arrays, _generator_variable), widths=[(_CHANNEL_BASE * multiplier, _CHANNEL_MAX)], missing=_made_up
    )
    if "g" in networks:
        with imported.leaving_out("generator in training"):
            imported.add_generator(Weights(_arrays(networks["g"]), _generator_variable))
    if "d" in fields:
        with imported.leaving_out("discriminator"):
            layout = functools.partial(_discriminator_variable, top=imported.architecture.width)
            imported.add_discriminator(Weights(_arrays(fields["d"]), layout))
    return imported.entries


def encode(entries: dict[str, Any]) -> bytes:
    architecture = Architecture(**entries["architecture"])
    multiplier = _channel_multiplier(architecture)
    fitting = dataclasses.replace(
        writing.stock(_with_widths(architecture, multiplier), "d_channel_base", "d_channel_max", "d_dense_features"),
        discriminator="resnet",
    )
    averaged, live = writing.averaged_generator(entries), writing.live_generator(entries)
    discriminator = writing.discriminator(entries, fitting, "rosinality's code")
    filters_G, filters_D = _filters(architecture)

    def generator(arrays: writing.Arrays) -> writing.Arrays:
        widened = writing.widened(arrays, fitting)
        return writing.in_layout({path: widened[path] for path in widened if path != "w_avg"}, _generator_variable)

    g_ema = generator(averaged)
    d = writing.in_layout(discriminator, functools.partial(_discriminator_variable, top=architecture.width))
    train = entries.get("config", {}).get("train", {})
    lr = train.get("lr") or 0.002
    # It has no `args`, since torch.load refuses a Namespace by default.
    content = {
        "g_ema": g_ema | filters_G,
        "g": (generator(live) if live else g_ema) | filters_G,
        "d": d | filters_D,
        "g_optim": _new_adam(sum(not name.startswith("noises.") for name in g_ema), lr, penalty_interval=4),
        "d_optim": _new_adam(len(d), train.get("lr_d") or lr, penalty_interval=16),
        "latent_avg": averaged["w_avg"],
    }
    if architecture.conv_clamp is not None:
        log.warning(
            "rosinality's code has no clamp, so conv_clamp (%g) is dropped. Images differ only where an activation "
            "reached it.",
            architecture.conv_clamp,
        )
    size, mapping = architecture.width, (architecture.w_dim, architecture.mapping_layers)
    if mapping == _SCRIPTS_MAPPING:
        log.info("Give its scripts --size %d --channel_multiplier %d.", size, multiplier)
    else:
        log.warning(
            "Its scripts build a mapping %d wide and %d deep, and this one differs. Have them build "
            "Generator(%d, %d, %d, channel_multiplier=%d).",
            *(*_SCRIPTS_MAPPING, size, *mapping, multiplier),
        )
    return torch_files.encode(content, folder=writing.MARK)


def _channel_multiplier(architecture: Architecture) -> int:
    """A channel_multiplier that gives at least this generator's widths. Raises Unsupported if there is none."""
    writing.check_square(architecture)
    if architecture.label_dim:
        raise Unsupported("is conditional, and the format holds no classes")
    if architecture.channels != 3:
        raise Unsupported(f"has data.channels {architecture.channels}, and the format holds only RGB")
    if architecture.z_dim != architecture.w_dim:
        raise Unsupported(f"has z_dim {architecture.z_dim} and w_dim {architecture.w_dim}, and the format has one size")
    for multiplier in sorted((1, 2), key=lambda each: each * _CHANNEL_BASE != architecture.channel_base):
        theirs = _with_widths(architecture, multiplier)
        if all(theirs.features(block) >= architecture.features(block) for block in architecture.blocks):
            return multiplier
    raise Unsupported(
        f"has channel_base {architecture.channel_base} and channel_max {architecture.channel_max}, and the format "
        f"holds at most {2 * _CHANNEL_BASE} and {_CHANNEL_MAX}"
    )


def _with_widths(architecture: Architecture, multiplier: int) -> Architecture:
    return dataclasses.replace(architecture, channel_base=_CHANNEL_BASE * multiplier, channel_max=_CHANNEL_MAX)


def _filters(architecture: Architecture) -> tuple[writing.Arrays, writing.Arrays]:
    """The resampling filters of rosinality's generator and discriminator. A strict load fails without them."""
    levels = range(len(architecture.blocks) - 1)
    up = [name for j in levels for name in (f"convs.{2 * j}.conv.blur", f"to_rgbs.{j}.upsample")]
    down = [f"convs.{j + 1}.{layer}.0" for j in levels for layer in ("conv2", "skip")]
    return {f"{name}.kernel": 4 * LOW_PASS for name in up}, {f"{name}.kernel": LOW_PASS for name in down}


def _new_adam(parameters: int, lr: float, penalty_interval: int) -> dict[str, Any]:
    """The state dict of a PyTorch Adam that has taken no step. rosinality's trainer needs one to resume."""
    c = penalty_interval / (penalty_interval + 1)
    group = {"lr": lr * c, "betas": (0.0, 0.99**c), "eps": 1e-8, "weight_decay": 0, "amsgrad": False}
    return {"state": {}, "param_groups": [group | {"params": list(range(parameters))}]}


def _networks(saved: Any) -> dict[str, Any]:
    """The file's generators by name. A file that is one generator's state dict counts as g_ema."""
    fields = fields_of(saved)
    candidates = {"g_ema": fields.get("g_ema", saved), "g": fields.get("g")}
    return {name: each for name, each in candidates.items() if fields_of(each).keys() & _CONSTANT_NAMES}


def _arrays(state_dict: Any) -> dict[str, np.ndarray]:
    """A state dict's arrays without its resampling filters. Raises Unsupported if a filter is not [1, 3, 3, 1]."""
    arrays = torch_files.arrays_of(state_dict)
    for name in [name for name in arrays if name.endswith(".kernel")]:
        taps, gain = arrays.pop(name), 4 if name.endswith(("blur.kernel", "upsample.kernel")) else 1
        if taps.shape != LOW_PASS.shape or not np.allclose(taps, gain * LOW_PASS):
            raise Unsupported(f"has a filter other than [1, 3, 3, 1] in {name}, the only one that is supported")
    return arrays


def _made_up(path: str, shape: Shape, parameters: dict[str, Pending]) -> np.ndarray:
    """Make a missing buffer: the mean w, which rosinality's trainer does not save, or a noise map."""
    if path != "w_avg":
        return np.random.default_rng(int(path.removeprefix("noise_const/"))).standard_normal(shape, np.float32)
    layers = [name.removesuffix("/weight") for name in parameters if name.startswith("mapping/") and "weight" in name]
    z_dim = len(parameters["mapping/fc0/weight"].load())
    x = np.random.default_rng(0).standard_normal((_W_AVG_SAMPLES, z_dim), np.float32)
    x /= np.sqrt(np.mean(x**2, axis=1, keepdims=True) + 1e-8)
    for layer in layers:
        weight, bias = (parameters[f"{layer}/{name}"].load() for name in ("weight", "bias"))
        x = (x @ weight / math.sqrt(len(weight)) + bias) * MAPPING_MULTIPLIER
        x = np.maximum(x, 0.2 * x) * math.sqrt(2)
    return x.mean(axis=0)


def _generator_variable(path: str) -> Variable:
    match path.split("/"):
        case ["w_avg"]:
            return Variable("latent_avg")
        case ["noise_const", index]:
            return Variable(f"noises.noise_{index}", extra_axes=(0, 1))
        case ["mapping", "embed", name]:
            return Variable(f"embed.{name}")  # No such file has one, so the network counts as unconditional.
        case ["mapping", layer, name]:
            return Variable(f"style.{int(layer.removeprefix('fc')) + 1}.{name}", torch_axes(path))
        case ["synthesis", "b4", "const"]:
            return Variable("input.input", CHW, extra_axes=(0,))
    _, block, layer, *affine, name = path.split("/")
    j = level(int(block[1:])) - 1
    if layer == "torgb":
        scope = "to_rgb1" if block == "b4" else f"to_rgbs.{j}"
    else:
        scope = "conv1" if block == "b4" else f"convs.{2 * j + (layer == 'conv1')}"
    if affine:
        return Variable(f"{scope}.conv.modulation.{name}", torch_axes(path))
    if name == "weight":
        return Variable(f"{scope}.conv.weight", OIHW, extra_axes=(0,))
    if name == "noise_strength":
        return Variable(f"{scope}.noise.weight", extra_axes=(0,))
    return Variable(f"{scope}.bias", extra_axes=(0, 2, 3)) if layer == "torgb" else Variable(f"{scope}.activate.bias")


def _discriminator_variable(path: str, top: int) -> Variable:
    block, layer, name = path.split("/")
    if layer in ("fc", "out"):
        return Variable(f"final_linear.{int(layer == 'out')}.{name}", torch_axes(path))
    if layer == "conv":
        scope, position = "final_conv", 0
    else:
        scope, position = _DISCRIMINATOR_LAYERS[layer]
        scope = f"convs.{scope}" if layer == "fromrgb" else f"convs.{level(top) - level(int(block[1:])) + 1}.{scope}"
    return Variable(f"{scope}.{position + (name == 'bias')}.{name}", torch_axes(path))
