"""NVIDIA's PyTorch networks saved as state dicts, as forks and tools do to avoid its pickles.

A state dict has the weights and none of the settings, so those are taken to be NVIDIA's defaults.
"""

from typing import Any

from stylegan.interop.nvidia_torch import check_not_alias_free, variable, without_filters
from stylegan.interop.reading import Import, Weights
from stylegan.interop.torch_files import arrays_of
from stylegan.interop.unpickling import fields_of

KIND = "NVIDIA state dict"

_CONV_CLAMP = 256
_AVERAGED, _LIVE = ("G_ema", "g_ema"), ("G", "g", "generator", "state_dict")
_MARKS = "synthesis.b4.const", "synthesis.input.weight"  # of StyleGAN2's generator and of StyleGAN3's


def recognises(saved: Any) -> bool:
    return _generator(saved, *_AVERAGED, *_LIVE, "") is not None


def read(saved: Any, location: str) -> dict[str, Any]:
    imported = Import(_weights(_generator(saved, *_AVERAGED, *_LIVE, "")), conv_clamp=_CONV_CLAMP)
    if (live := _generator(saved, *_LIVE)) is not None:
        with imported.leaving_out("generator in training"):
            imported.add_generator(_weights(live))
    if discriminator := _part(saved, "D") or _part(saved, "d"):
        with imported.leaving_out("discriminator"):
            imported.add_discriminator(_weights(discriminator))
    return imported.entries


def _generator(saved: Any, *names: str) -> dict[str, Any] | None:
    """Look under each of `names` in the unpickled file, and return the first generator state dict found, or None."""
    parts = (_part(saved, name) for name in names)
    return next((part for part in parts if any(f"{p}{mark}" in part for mark in _MARKS for p in ("", "module."))), None)


def _part(saved: Any, name: str) -> dict[str, Any]:
    """Extract one state dict from an unpickled file: the value at key `name`, or else the keys that start `name.`.

    An empty `name` selects the whole file.
    """
    fields = fields_of(saved)
    if not name or name in fields:
        return fields_of(fields.get(name, saved))
    return {key.removeprefix(f"{name}."): value for key, value in fields.items() if key.startswith(f"{name}.")}


def _weights(state_dict: Any) -> Weights:
    arrays = arrays_of(state_dict)
    check_not_alias_free(arrays)
    return Weights(without_filters(arrays), variable)
