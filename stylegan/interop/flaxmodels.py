"""The `ckpt_N.pickle` files of matthias-wright/flaxmodels, from its StyleGAN2 trainer and from its few-shot one."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from stylegan.interop.layout import Layout, Shapes, Variable, discriminator_shapes, generator_shapes, level, noisy_layer
from stylegan.interop.reading import Import, Pending, Unsupported, Weights, nested
from stylegan.interop.unpickling import StandIn, array_of, fields_of, scalar_of, walk

KIND = "flaxmodels checkpoint"

# flaxmodels' label embeddings have these learning rate multipliers, and ours have none.
_EMBEDDING_GAIN_G, _EMBEDDING_GAIN_D = 0.01, 0.1
_DISCRIMINATOR_LAYERS = "conv0", "conv1", "skip"
_PATCH_HEAD = re.compile(r"/Out_[0-9]+/")
# The flags of flaxmodels that correspond to keys of the `train` section.
_TRAIN_KEYS = {
    "learning_rate": ("lr", float),
    "batch_size": ("batch", int),
    "r1_gamma": ("r1_gamma", float),
    "ema_kimg": ("ema_kimg", float),
    "pl_weight": ("pl_weight", float),
    "mixing_prob": ("style_mixing", float),
    "G_reg_interval": ("pl_interval", int),
    "D_reg_interval": ("r1_interval", int),
}


def recognises(saved: Any) -> bool:
    return "params" in _fields(_fields(saved).get("params_ema_G"))


def read(saved: Any, location: str) -> dict[str, Any]:
    fields = _fields(saved)
    flags = _fields(fields.get("config"))
    state_G, state_D = _fields(fields.get("state_G")), _fields(fields.get("state_D"))
    imported = Import(
        _generator(fields["params_ema_G"]),
        # The flag takes effect only on a GPU, and then the state has a loss scale.
        half_precision=bool(state_G.get("dynamic_scale_main", flags.get("mixed_precision"))),
        widths=[(2 * int(scalar_of(flags.get("fmap_base", 16384))), 512)],
    )
    architecture, entries = imported.architecture, imported.entries
    if live := state_G.get("params") or fields.get("params_G"):
        with imported.leaving_out("generator in training"):
            imported.add_generator(_generator(live))
            entries["state_G"] |= _optimiser(state_G, _generator, generator_shapes(architecture))
    if params_D := state_D.get("params") or fields.get("params_D"):
        layout = functools.partial(_discriminator_variable, top=architecture.width, labels=architecture.label_dim > 0)
        discriminator = functools.partial(_discriminator, layout=layout)
        with imported.leaving_out("discriminator"):
            imported.add_discriminator(discriminator(params_D))
            entries["state_D"] |= _optimiser(state_D, discriminator, discriminator_shapes(imported.architecture))

    train = entries["config"]["train"]
    train |= {key: kind(scalar_of(flags[flag])) for flag, (key, kind) in _TRAIN_KEYS.items() if flag in flags}
    if "batch" in train:
        train["mbstd_group"] = min(int(scalar_of(flags.get("mbstd_group_size") or train["batch"])), train["batch"])
    # A few-shot file has its step only in its name.
    named = re.search(r"ckpt_([0-9]{1,9})\.pickle$", location)
    entries["step"] = int(scalar_of(fields.get("step", named[1] if named else 0)))
    if "pl_mean" in fields:
        # flaxmodels divides the path length's noise by √(batch × height), and the paper by √(height × width).
        scale = math.sqrt(train.get("batch", architecture.width) / architecture.width)
        entries["pl_mean"] = _pending(array_of(fields["pl_mean"]).reshape(-1)[0], gain=scale)
    if "z_latent_anchors" in fields:
        anchors = array_of(fields["z_latent_anchors"])
        if anchors.shape[1:] != (architecture.z_dim,) or not len(anchors):
            raise Unsupported(f"has z_dim {architecture.z_dim}, but the latent anchors have the shape {anchors.shape}")
        entries["z_latent_anchors"] = _pending(anchors)
    return entries


def _fields(value: Any) -> dict[str, Any]:
    """A pickled dictionary's items or object's attributes. It also unwraps an early Flax FrozenDict's `_dict`."""
    fields = fields_of(value)
    return fields_of(fields["_dict"]) if "_dict" in fields else fields


def _arrays(tree: Any) -> dict[str, np.ndarray]:
    parts = walk(tree, lambda part: _fields(part).items(), "/")
    return {path: array_of(part) for path, part in parts.items() if isinstance(part, StandIn) and not _fields(part)}


def _pending(array: np.ndarray, gain: float = 1) -> Pending:
    return Pending(array.size, lambda: Variable("", gain=gain).to_ours(np.asarray(array)))


def _generator(tree: Any) -> Weights:
    """A generator's weights, from its Flax variables or from the parameters in a TrainState."""
    collection = re.compile(r"^(?:params|moving_stats|noise_consts)/(mapping|synthesis)_network/")
    arrays = {collection.sub(r"\1/", path): array for path, array in _arrays(tree).items()}
    # With labels, the first layer is their embedding, so the second has more inputs than the first has outputs.
    first, second = (arrays.get(f"mapping/LinearLayer_{n}/weight") for n in (0, 1))
    labels = first is not None and second is not None and len(second) > first.shape[1]
    return Weights(arrays, functools.partial(_generator_variable, labels=labels))


def _discriminator(tree: Any, layout: Layout) -> Weights:
    """The discriminator's weights, without the few-shot trainer's patch heads, which differ from ours."""
    arrays = {path.removeprefix("params/"): array for path, array in _arrays(tree).items()}
    return Weights({path: array for path, array in arrays.items() if not _PATCH_HEAD.search(path)}, layout)


def _optimiser(state: dict[str, Any], weights_of: Callable[[Any], Weights], shapes: Shapes) -> dict[str, Any]:
    """Convert a TrainState's step and Adam's second moments to checkpoint entries. Empty if it has no Adam state.

    The first moments are dropped, because with β₁ = 0 they are never used again.
    """
    match state.get("opt_state"):
        case [StandIn(arguments=(count, _, moments)), *_]:
            weights = weights_of(moments)
        case _:
            return {}

    def layout(path: str) -> Variable:
        """How to convert Adam's second moment for the weight at `path`.

        A gradient scales inversely with its weight, so the squared gradient's gain is the weight's gain to the power
        −2.
        """
        variable = weights.layout(path)
        return dataclasses.replace(variable, gain=variable.gain**-2, offset=0)

    nu = nested(Weights(weights.arrays, layout).converted(shapes))
    return {"step": int(scalar_of(state["step"])), "opt_state": [{"count": int(scalar_of(count)), "nu": nu}]}


def _generator_variable(path: str, labels: bool) -> Variable:
    match path.split("/"):
        case ["w_avg"]:
            return Variable("mapping/w_avg")
        case ["noise_const", index]:
            return Variable(f"{_synthesis_layer(*noisy_layer(int(index)))}/noise_const", extra_axes=(0, 3))
        case ["mapping", "embed", name]:
            return Variable(f"mapping/{'LinearLayer_0' if labels else 'embed'}/{name}", gain=_EMBEDDING_GAIN_G)
        case ["mapping", layer, name]:
            return Variable(f"mapping/LinearLayer_{int(layer.removeprefix('fc')) + labels}/{name}")
        case ["synthesis", "b4", "const"]:
            return Variable("synthesis/const", extra_axes=(0,))
    _, block, layer, *affine, name = path.split("/")
    scope = _synthesis_layer(int(block[1:]), layer)
    if affine:
        return Variable(f"{scope}/LinearLayer_0/{name}", offset=1 if name == "bias" else 0)
    return Variable(f"{scope}/{name}", flipped=(layer, name) == ("conv0", "weight"))


def _synthesis_layer(block: int, layer: str) -> str:
    name = "ToRGBLayer_0" if layer == "torgb" else f"SynthesisLayer_{int(layer == 'conv1' and block > 4)}"
    return f"synthesis/SynthesisBlock_{level(block)}/{name}"


def _discriminator_variable(path: str, top: int, labels: bool) -> Variable:
    block, layer, name = path.split("/")
    if layer == "embed":
        return Variable(f"LinearLayer_0/{name}", gain=_EMBEDDING_GAIN_D)
    if block == "mapping":
        return Variable(path)  # No such file has one.
    if layer in _DISCRIMINATOR_LAYERS:
        scope = f"DiscriminatorBlock_{level(top) - level(int(block[1:]))}"
        return Variable(f"{scope}/DiscriminatorLayer_{_DISCRIMINATOR_LAYERS.index(layer)}/{name}")
    if layer in ("fc", "out"):
        return Variable(f"LinearLayer_{labels + (layer == 'out')}/{name}")
    return Variable(f"{'FromRGBLayer_0' if layer == 'fromrgb' else 'DiscriminatorLayer_0'}/{name}")
