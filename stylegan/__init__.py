"""A StyleGAN2 trainer in JAX that cannot lose work.

The public interface is the names in `__all__`, and those that docs/extending.md lists.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stylegan.config import Config, load_config
    from stylegan.errors import InputError, StyleGANError
    from stylegan.inference.evaluation import evaluate
    from stylegan.inference.generator import load
    from stylegan.training import train
    from stylegan.training.callbacks import Callback
    from stylegan.training.preemption import Stopped

__all__ = ["Callback", "Config", "InputError", "Stopped", "StyleGANError", "evaluate", "load", "load_config", "train"]

# Each is imported when it is first used, so that `--help` does not wait for JAX.
_MODULES = {
    "Callback": "training.callbacks",
    "Config": "config",
    "InputError": "errors",
    "Stopped": "training.preemption",
    "StyleGANError": "errors",
    "evaluate": "inference.evaluation",
    "load": "inference.generator",
    "load_config": "config",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'stylegan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stylegan.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
