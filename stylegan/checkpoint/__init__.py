"""Checkpoints for any tree of arrays: written atomically, checked on reading, and never run as code.

Saving goes `capture` → `encoding` → `retention`, and restoring goes `folder` → `decoding` → `templates`.
The names in `__all__` are public. The others are for the rest of `stylegan`, which imports only from this file.
"""

from stylegan.checkpoint.base import BaseCheckpointer as BaseCheckpointer
from stylegan.checkpoint.base import Restored
from stylegan.checkpoint.capture import check_replicas as check_replicas
from stylegan.checkpoint.checkpointer import Checkpointer
from stylegan.checkpoint.decoding import CheckpointFile as CheckpointFile
from stylegan.checkpoint.decoding import is_checkpoint as is_checkpoint
from stylegan.checkpoint.errors import DamagedCheckpointError, NewerFormatError, NonFiniteError, TemplateError
from stylegan.checkpoint.folder import explaining_read_errors as explaining_read_errors
from stylegan.checkpoint.functions import get_latest_checkpoint, load_checkpoint, save_checkpoint
from stylegan.checkpoint.index import HEADER_KEYS as HEADER_KEYS
from stylegan.checkpoint.retention import PROTECTED_STEPS as PROTECTED_STEPS
from stylegan.checkpoint.run_checkpointer import RunCheckpointer as RunCheckpointer
from stylegan.checkpoint.sources import read_checkpoint
from stylegan.checkpoint.sources import resolve as resolve
from stylegan.checkpoint.summary import Kept as Kept
from stylegan.checkpoint.summary import kept_in as kept_in
from stylegan.checkpoint.summary import summarize_folder as summarize_folder
from stylegan.checkpoint.thinning import thinned as thinned
from stylegan.errors import StorageError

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
