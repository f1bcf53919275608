"""Checkpoints for any tree of arrays: written atomically, checked on reading, and never run as code.

Saving goes `snapshot` → `encoding` → `keeper` → `stores`, and restoring goes `folder` → `decoding` → `templates`.
"""

from stylegan.checkpoint.checkpointer import Checkpointer, Restored
from stylegan.checkpoint.errors import (
    DamagedCheckpointError,
    NewerFormatError,
    NonFiniteError,
    StorageError,
    TemplateError,
)
from stylegan.checkpoint.functions import get_latest_checkpoint, load_checkpoint, save_checkpoint
from stylegan.checkpoint.sources import read_checkpoint

__all__ = [
    "Checkpointer",
    "DamagedCheckpointError",
    "NewerFormatError",
    "NonFiniteError",
    "Restored",
    "StorageError",
    "TemplateError",
    "get_latest_checkpoint",
    "load_checkpoint",
    "read_checkpoint",
    "save_checkpoint",
]
