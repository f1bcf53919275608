"""How the networks are computed: convolution algorithm, precision and rematerialisation.

None of these changes the shapes or the meaning of the weights.
"""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from stylegan.networks.accelerator_convolution import AcceleratorConvolutions
from stylegan.networks.architecture import Architecture
from stylegan.networks.convolution import Convolutions
from stylegan.networks.cpu_convolution import CpuConvolutions

# Ways of computing the same convolutions, by their names in `train.formulation`.
FORMULATIONS = {
    "plain": Convolutions(),
    "winograd": CpuConvolutions(),
    "filtered": AcceleratorConvolutions(wide=0),
    "mixed": AcceleratorConvolutions(),
    "folded": AcceleratorConvolutions(wide=2**31),
}
_HALF_PRECISION_BLOCKS = 4
Block = TypeVar("Block", bound=type[nn.Module])


@dataclasses.dataclass(frozen=True)
class Compute:
    convolutions: Convolutions
    precision: str = "float32"
    remat: bool = False

    @classmethod
    def for_device(
        cls, precision: str = "auto", remat: bool = False, formulation: str = "auto", device: Any = None
    ) -> "Compute":
        """The settings for training, with each `auto` chosen to suit `device`, or this host's first device."""
        device = device or jax.local_devices()[0]
        name = usual_formulation(device) if formulation == "auto" else formulation
        return cls(FORMULATIONS[name], fastest_precision(device) if precision == "auto" else precision, remat)

    @classmethod
    def for_sampling(cls, saved: Mapping[str, Any], precision: str = "auto") -> "Compute":
        """The settings for sampling from the checkpoint entries `saved`. `auto` depends on the training precision."""
        return cls.for_device(sampling_precision(saved, jax.local_devices()[0]) if precision == "auto" else precision)

    def dtype(self, architecture: Architecture, block: int) -> jnp.dtype:
        """The dtype that a block computes in.

        Half precision applies to the four highest resolutions, but never to the first block.
        """
        in_half = block in architecture.blocks[1:][-_HALF_PRECISION_BLOCKS:]
        return jnp.dtype(self.precision if in_half else "float32")

    def product_precision(self) -> contextlib.AbstractContextManager[Any]:
        """A context that sets the precision of matrix products while the networks are traced.

        It allows TF32 only if some layers are in half precision.
        """
        if isinstance(self.convolutions, CpuConvolutions) and jax.default_backend() == "cpu":
            return contextlib.nullcontext()
        return jax.default_matmul_precision("highest" if self.precision == "float32" else "tensorfloat32")

    def block(self, module: Block) -> Block:
        """Wrap a block's class in `nn.remat` if `remat` is on, so that the backward pass recomputes activations."""
        return nn.remat(module) if self.remat else module


def was_accelerated(meta: Mapping[str, Any]) -> bool:
    """Whether a checkpoint's `meta` names a GPU or a TPU, as in "8 × TPU v4 in bfloat16 with JAX 0.10.2"."""
    return "platform" in meta and "× cpu " not in meta["platform"]


def sampling_precision(saved: Mapping[str, Any], device: Any) -> str:
    """The precision to sample in: that of training if it is known and suits this device, and otherwise float32.

    A network not trained in half precision may overflow in float16, and bfloat16 would move its pixels by several grey
    levels.
    """
    trained = (saved.get("config") or {}).get("train", {}).get("precision", "auto")
    if trained == "auto":
        described = (saved.get("meta") or {}).get("platform", "").split()
        trained = next((word for word in described if word in ("bfloat16", "float16")), "float32")
    has_it = trained == fastest_precision(device) or (trained, device.platform) == ("float16", "gpu")
    return trained if has_it else "float32"


def usual_formulation(device: jax.Device) -> str:
    return {"cpu": "winograd", "gpu": "mixed", "tpu": "folded"}.get(device.platform, "plain")


def fastest_precision(device: jax.Device) -> str:
    if device.platform == "cpu":
        return "float32"
    # NVIDIA cards before Ampere (compute capability 8) have fast float16 only. AMD's name theirs in words.
    capability = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return "float16" if capability.isdigit() and int(capability) < 8 else "bfloat16"
