"""From NVIDIA's networks to ours. The layers have the same names, and their axes are in another order.

The expected shapes are spelt out here because asking Flax for them would start JAX, and a trainer reads its source
before it has chosen its devices.
"""

import re
from typing import Any

import numpy as np

from stylegan.config.sizes import is_valid_size
from stylegan.interop.nvidia_modules import Module, Unsupported
from stylegan.networks.architecture import Architecture

Shapes = dict[str, tuple[int, ...]]

# By number of axes: OIHW to HWIO, CHW to HWC, and (out, in) to (in, out).
_OUR_AXES = {4: (2, 3, 1, 0), 3: (1, 2, 0), 2: (1, 0)}
_MAPPING_LAYER = re.compile(r"mapping\.fc[0-9]+")
_MAPPING_LR_MULTIPLIER = 0.01
_LABEL_MAPPING_LAYERS = 8


def architecture_of(generator: Module, discriminator: Module | None) -> Architecture:
    """What a generator's attributes and shapes say. Whether all its layers agree is checked when they are converted."""
    modules, stated = dict(generator.walk()), generator.attributes
    if "synthesis.input" in modules:
        raise Unsupported(
            "is an alias-free StyleGAN3, which has other layers and cannot be converted. Use a network that was "
            "trained with --cfg=stylegan2"
        )
    if not {"mapping", "synthesis.b4.conv1"} <= modules.keys():
        raise Unsupported(f"is a {generator.class_name} without the layers of StyleGAN2")
    resolution, channels = stated["img_resolution"], stated["img_channels"]
    if not is_valid_size(resolution, resolution):
        raise Unsupported(f"makes images of {resolution} px, where only 8 to 1024 px is supported")
    if channels not in (1, 3, 4):
        raise Unsupported(f"makes images with {channels} channels, where only 1, 3 or 4 are supported")
    if not stated["z_dim"]:
        raise Unsupported("takes no latent (z_dim=0)")

    channel_base, channel_max = _widths(modules["synthesis"])
    clamp = modules["synthesis.b4.conv1"].attributes["conv_clamp"]
    head = dict(discriminator.walk()).get("b4") if discriminator else None
    return Architecture(
        width=resolution,
        height=resolution,
        channels=channels,
        label_dim=stated["c_dim"],
        z_dim=stated["z_dim"],
        w_dim=stated["w_dim"],
        mapping_layers=sum(1 for path in modules if _MAPPING_LAYER.fullmatch(path)),
        channel_base=channel_base,
        channel_max=channel_max,
        conv_clamp=None if clamp is None else float(clamp),
        discriminator="orig" if head and head.attributes.get("architecture") == "orig" else "resnet",
    )


def generator(module: Module, architecture: Architecture) -> dict[str, Any]:
    """`params_ema_G`, `w_avg` and `noise_const`."""
    module.check_settings(architecture="skip", conv_clamp=architecture.conv_clamp)
    tensors = _tensors(module, _generator_shapes(architecture))
    noise = [tensors.pop(path)[None] for path in list(tensors) if path.endswith("noise_const")]
    w_avg = tensors.pop("mapping.w_avg")
    return {"params_ema_G": _parameters(tensors), "w_avg": w_avg, "noise_const": noise}


def discriminator(module: Module, architecture: Architecture) -> dict[str, Any]:
    module.check_settings(architecture=architecture.discriminator, conv_clamp=architecture.conv_clamp)
    return _parameters(_tensors(module, _discriminator_shapes(architecture)))


def _widths(synthesis: Module) -> tuple[int, int]:
    """`channel_base` and `channel_max`: those that it was made with if it says, or else the least that fit."""
    tensors = synthesis.tensors()
    blocks = (re.fullmatch(r"b([0-9]+)\.conv1\.weight", path) for path in tensors)
    features = {int(block[1]): len(tensors[block[0]]) for block in blocks if block}
    arguments = synthesis.attributes.get("_init_kwargs") or {}
    base, most = int(arguments.get("channel_base", 32768)), int(arguments.get("channel_max", 512))
    if all(count == min(base // block, most) for block, count in features.items()):
        return base, most
    return max(block * count for block, count in features.items()), features[4]


def _tensors(module: Module, shapes: Shapes) -> dict[str, np.ndarray]:
    """A network's tensors, in the order of `shapes`, which they must match one for one."""
    found = {path: tensor for path, tensor in module.tensors().items() if not path.endswith("resample_filter")}
    for path in (*shapes, *found):
        if path not in found:
            raise Unsupported(f"has no {path}")
        if path not in shapes:
            raise Unsupported(f"has {path}, which is not supported")
        if found[path].shape != shapes[path]:
            raise Unsupported(f"has {path} of shape {found[path].shape}, where only {shapes[path]} is supported")

    # A dense layer scales its weights by its learning rate multiplier, so another multiplier folds into them.
    for path, layer in module.walk():
        ours = _MAPPING_LR_MULTIPLIER if _MAPPING_LAYER.fullmatch(path) else 1
        if (theirs := layer.attributes.get("bias_gain", ours)) != ours:
            found |= {name: found[name] * (theirs / ours) for name in (f"{path}.weight", f"{path}.bias")}
    return {path: found[path] for path in shapes}


def _parameters(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, tensor in tensors.items():
        *layers, name = path.split(".")
        parent = tree
        for layer in layers:
            parent = parent.setdefault(layer, {})
        parent[name] = tensor.transpose(_OUR_AXES.get(tensor.ndim))
    return tree


def _generator_shapes(architecture: Architecture) -> Shapes:
    w_dim, features = architecture.w_dim, architecture.features
    shapes = _mapping(architecture.z_dim, architecture.label_dim, w_dim, architecture.mapping_layers)
    shapes |= {"mapping.w_avg": (w_dim,), "synthesis.b4.const": (features(4), 4, 4)}
    for block in architecture.blocks:
        convolutions = {"conv0": features(block // 2)} if block > 4 else {}
        for name, inputs in (convolutions | {"conv1": features(block)}).items():
            path = f"synthesis.b{block}.{name}"
            shapes |= _layer(path, features(block), inputs, 3, 3) | _layer(f"{path}.affine", inputs, w_dim)
            shapes |= {f"{path}.noise_strength": (), f"{path}.noise_const": (block, block)}
        path = f"synthesis.b{block}.torgb"
        shapes |= _layer(path, architecture.channels, features(block), 1, 1)
        shapes |= _layer(f"{path}.affine", features(block), w_dim)
    return shapes


def _discriminator_shapes(architecture: Architecture) -> Shapes:
    features, top = architecture.features, architecture.blocks[-1]
    shapes = _layer(f"b{top}.fromrgb", features(top), architecture.channels, 1, 1)
    for block in reversed(architecture.blocks[1:]):
        inputs, outputs = features(block), features(block // 2)
        shapes |= _layer(f"b{block}.conv0", inputs, inputs, 3, 3) | _layer(f"b{block}.conv1", outputs, inputs, 3, 3)
        if architecture.discriminator == "resnet":
            shapes[f"b{block}.skip.weight"] = (outputs, inputs, 1, 1)
    last = features(4)
    shapes |= _layer("b4.conv", last, last + 1, 3, 3) | _layer("b4.fc", last, last * 4 * 4)
    shapes |= _layer("b4.out", last if architecture.label_dim else 1, last)
    if architecture.label_dim:
        shapes |= _mapping(0, architecture.label_dim, last, _LABEL_MAPPING_LAYERS)
    return shapes


def _mapping(z_dim: int, label_dim: int, features: int, layers: int) -> Shapes:
    shapes = _layer("mapping.embed", features, label_dim) if label_dim else {}
    first_inputs = z_dim + (features if label_dim else 0)
    for layer in range(max(layers, 1)):
        shapes |= _layer(f"mapping.fc{layer}", features, features if layer else first_inputs)
    return shapes


def _layer(path: str, outputs: int, *others: int) -> Shapes:
    return {f"{path}.weight": (outputs, *others), f"{path}.bias": (outputs,)}
