"""What a run's files are called. No other module spells these names.

A run has a folder, and a store for its checkpoints. The store is `checkpoints/` in the folder, or `checkpoint.dir`.
"""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

# In both the folder and the store:
IDENTITY = "stylegan-run.json"
MARK = ".trainer-{}"  # with a random word, while a trainer writes there

# In the folder:
CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
EVENTS = "events.jsonl"
REPORT = "report.html"
SAMPLES = "samples"
TENSORBOARD = "tensorboard"
WANDB = "wandb"
CHECKPOINTS = "checkpoints"
UNSENT = "unsent"  # saves on their way to checkpoint.dir
LOCK = ".lock"

# In `samples/`, beside the previews:
REALS = "reals.png"
AUGMENTED = "augmented.png"

# In the store, beside the checkpoints:
PROTECTED = "protected"  # checkpoints that rotation has spared
SNAPSHOTS = "snapshots"  # files that hold only a generator
RECORD = "record"  # in checkpoint.dir, a copy of the folder's metrics, events and previews
RECORD_SAMPLES = f"{RECORD}/{SAMPLES}"
RECORD_SUPERSEDED = f"{RECORD}/superseded"
WRITTEN_SUBFOLDERS = PROTECTED, SNAPSHOTS, RECORD, RECORD_SAMPLES

# Each takes the first number that is free:
RESCUED = "{}-rescued-{}"  # beside a run folder that vanished under its trainer, named for it
SUPERSEDED = "superseded-{}"  # in the folder or the store, work that the run has gone back from
USERS_CONFIG = "config-{}.yaml"  # a config.yaml that the user wrote, and that the run would have replaced

_PREVIEW = re.compile(r"step([0-9]+)\.png")
_CHECKPOINT = re.compile(r"ckpt_[^_]+\.pickle(?:\.damaged(?:-[0-9]+)?)?")
_NUMBERED = re.compile("|".join(re.escape(name).replace(r"\{\}", "[0-9]+") for name in (SUPERSEDED, USERS_CONFIG)))
_IN_FOLDER = {CONFIG, METRICS, EVENTS, REPORT, SAMPLES, TENSORBOARD, WANDB, CHECKPOINTS, UNSENT, LOCK}
_IN_STORE = {PROTECTED, SNAPSHOTS, RECORD}


@dataclasses.dataclass(frozen=True)
class RunFiles:
    """The paths in a run folder. None of them need exist."""

    path: Path

    @classmethod
    def around(cls, path: Path) -> Self:
        """The `RunFiles` of the run that contains `path`, which is a run folder, `checkpoints/` or a file there."""
        store = path.parent if path.is_file() else path
        store = store.parent if store.name in (PROTECTED, SNAPSHOTS) else store
        return cls(store.parent if store.name == CHECKPOINTS else path)

    @property
    def config(self) -> Path:
        return self.path / CONFIG

    @property
    def metrics(self) -> Path:
        return self.path / METRICS

    @property
    def events(self) -> Path:
        return self.path / EVENTS

    @property
    def report(self) -> Path:
        return self.path / REPORT

    @property
    def samples(self) -> Path:
        return self.path / SAMPLES

    @property
    def reals(self) -> Path:
        return self.samples / REALS

    @property
    def augmented(self) -> Path:
        return self.samples / AUGMENTED

    @property
    def tensorboard(self) -> Path:
        return self.path / TENSORBOARD

    @property
    def checkpoints(self) -> Path:
        return self.path / CHECKPOINTS

    @property
    def unsent(self) -> Path:
        return self.path / UNSENT

    def preview(self, step: int) -> Path:
        return self.samples / f"step{step:07d}.png"

    def previews(self) -> dict[int, Path]:
        """The previews that exist, by step, oldest first."""
        steps = {path: preview_step(path.name) for path in self.samples.glob("*.png")}
        return dict(sorted((step, path) for path, step in steps.items() if step is not None))


def preview_step(name: str) -> int | None:
    """The step of the preview with this file name, or None if it is not a preview's name."""
    return int(match[1]) if (match := _PREVIEW.fullmatch(name)) else None


def run_entries(names: Iterable[str]) -> set[str]:
    """Select from a folder listing the names that a run wrote. Empty unless it is a run folder or checkpoint store.

    A folder of photos may well have a `samples/` of its own, so such a name counts only beside a run's other files.
    """
    present = set(names)
    checkpoints = set(filter(_CHECKPOINT.fullmatch, present))
    is_folder = CONFIG in present and bool(present & {IDENTITY, METRICS, EVENTS, LOCK})
    is_folder |= {IDENTITY, LOCK} <= present
    is_store = bool(checkpoints) or (IDENTITY in present and not is_folder) or {RECORD, ".ckpt.lock"} <= present
    if not (is_folder or is_store):
        return set()
    ours = {IDENTITY, *checkpoints, *(_IN_FOLDER if is_folder else ()), *(_IN_STORE if is_store else ())}
    return {name for name in present if name in ours or _NUMBERED.fullmatch(name)}
