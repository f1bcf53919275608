"""Listing the steps of a run that can be loaded, and their scores."""

import math
import re
from pathlib import Path
from typing import Any

from stylegan.checkpoint import kept_in, read_checkpoint
from stylegan.config.metrics import format_score, is_score
from stylegan.errors import StyleGANError
from stylegan.io import stores
from stylegan.locations import expand_home
from stylegan.run_files import Identity, RunFiles
from stylegan.tracking.history import History, Row, score_names

_KINDS = "checkpoints", "snapshots"
_PIN = re.compile(r":[\w.-]+$")


def run_of(network: str) -> str | None:
    """The run folder in a network name of the form `RUN`, `RUN:1500` or `RUN:best`. None if it names a single file."""
    return next((name for name in (network, _PIN.sub("", network)) if steps_of(name)), None)


def steps_of(run: str) -> list[int]:
    """The steps at which a run has a checkpoint or a snapshot, in rising order. It is safe to call during training."""
    try:
        return sorted({each.step for each in kept_in(run) if each.step is not None})
    except StyleGANError:
        return []  # Loading the network will report the same error.


def newest_healthy_step(run: str) -> int | None:
    """The newest step of a run that can be loaded. If the run was stopped as diverged, the newest healthy one."""
    try:
        identity = Identity.in_folder(stores.store_at(run))
    except StyleGANError:
        identity = None
    limit = identity.diverged.healthy_step if identity and identity.diverged else math.inf
    return max((step for step in steps_of(run) if step <= limit), default=None)


def step_captions(run: str) -> dict[int, str]:
    """A caption for each step of a run that can be loaded, as in `Step 1,500 · fid 12.5 · best`.

    The score shown is the one by which the run chooses its best checkpoint. `best` marks that checkpoint's step.
    """
    rows, best = scored_rows(run), _recorded_score(f"{run}:best")
    scores = {int(row["step"]): row for row in rows}
    name = next(iter(score_names([*best.values(), *rows])), "")

    def caption(step: int) -> str:
        row = best.get(step, {}) | scores.get(step, {})
        score = [f"{name.partition('/')[0]} {format_score(row, name)}"] if name in row else []
        return " · ".join([f"Step {step:,}", *score, *["best"] * (step in best)])

    return {step: caption(step) for step in steps_of(run)}


def scored_rows(network: str) -> list[Row]:
    """The evaluation rows in `metrics.jsonl` of the local run that a network belongs to. Empty if there is none."""
    path = Path(expand_home(network))
    path = (path if path.exists() else Path(_PIN.sub("", str(path)))).absolute()
    return History(RunFiles.around(path).metrics).scored()


def with_scores(summary: dict[str, Any], network: str) -> dict[str, Any]:
    """The summary that `stylegan inspect` shows, with `scores` added to the network or to each checkpoint of a run."""
    history = {
        int(row["step"]): {name: value for name, value in row.items() if is_score(name)} for row in scored_rows(network)
    }
    if "checkpoints" not in summary:
        recorded = _recorded_score(network) if "evaluation" in summary["entries"] else {}
        return summary | {"scores": history.get(summary["step"], {}) | recorded.get(summary["step"], {})}
    best = _recorded_score(f"{network}:best")
    return summary | {
        kind: [row | {"scores": history.get(row["step"], {}) | best.get(row["step"], {})} for row in summary[kind]]
        for kind in _KINDS
        if kind in summary
    }


def _recorded_score(checkpoint: str) -> dict[int, Row]:
    """The best score that a checkpoint records, as `{step: {name: score}}`. It does not need `metrics.jsonl`."""
    try:
        best = read_checkpoint(checkpoint, only=["evaluation"])["evaluation"]["best"]
        return {best["step"]: {best["name"]: float(best["score"])}}
    except (StyleGANError, KeyError, TypeError, IndexError):
        return {}
