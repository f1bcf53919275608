"""What a run offers to choose from: the steps that can be sampled, and their scores."""

import re
from pathlib import Path
from typing import Any

from stylegan.checkpoint import kept_in, read_checkpoint
from stylegan.errors import StyleGANError
from stylegan.locations import expand_home
from stylegan.tracking.history import SCORES, History, Row

_KINDS = "checkpoints", "snapshots"
_PIN = re.compile(r":[\w.-]+$")


def run_of(network: str) -> str | None:
    """The folder that `RUN`, `RUN:1500` or `RUN:best` names. None for a network that is one file."""
    return next((name for name in (network, _PIN.sub("", network)) if steps_of(name)), None)


def steps_of(run: str) -> list[int]:
    """The steps that `RUN:STEP` opens, from the first. It is safe while the run trains."""
    try:
        return sorted({each.step for each in kept_in(run) if each.step is not None})
    except StyleGANError:
        return []  # Loading it gives the reason.


def scored_rows(network: str) -> list[Row]:
    """Those of the history of the run on this disk that the name leads into."""
    path = Path(expand_home(network))
    path = (path if path.exists() else Path(_PIN.sub("", str(path)))).absolute()
    folder = path.parent if path.is_file() and path.suffix == ".pickle" else path
    folder = folder.parent if folder.name in ("snapshots", "protected") else folder
    run = folder.parent if folder.name in _KINDS else path
    return History(run / "metrics.jsonl").scored()


def with_scores(summary: dict[str, Any], network: str) -> dict[str, Any]:
    """What `summarize` gave, with the `scores` of the network or of each checkpoint."""
    history = {
        int(row["step"]): {name: value for name, value in row.items() if name.startswith(SCORES)}
        for row in scored_rows(network)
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
    """The best score that a checkpoint remembers, by its step. It is still there when the file has left its run."""
    try:
        best = read_checkpoint(checkpoint, only=["evaluation"])["evaluation"]["best"]
        return {best["step"]: {best["name"]: float(best["score"])}}
    except (StyleGANError, KeyError, TypeError, IndexError):
        return {}
