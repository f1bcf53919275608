"""The names of a run's files, the file that identifies the run, and the check that a trainer may write to them."""

from stylegan.run_files.identity import Diverged, Identity
from stylegan.run_files.names import RunFiles, preview_step, run_entries

__all__ = ["Diverged", "Identity", "RunFiles", "preview_step", "run_entries"]
