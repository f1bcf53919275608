"""The typed config of a run. Nothing here imports JAX, so that a mistake is reported at once."""

from stylegan.config.loading import load_config
from stylegan.config.schema import Config

__all__ = ["Config", "load_config"]
