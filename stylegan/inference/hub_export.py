"""Writing a folder to upload to the Hugging Face hub: the averaged generator, a grid of samples and a model card."""

import json
import math
from pathlib import Path
from typing import Any

from stylegan.config.metrics import ERROR, PREFIXES, describe_copy_check, is_score
from stylegan.errors import InputError, cause_of
from stylegan.images import grid, save_png
from stylegan.inference.device_weights import DeviceWeights
from stylegan.inference.evaluation import ENTRIES, check_for_copies
from stylegan.inference.generator import TrainedGenerator
from stylegan.inference.model_card import GRID_FILE, is_unedited, model_card
from stylegan.inference.pictures import enlarged, readable_scale
from stylegan.inference.runs import scored_rows
from stylegan.interop import read_network
from stylegan.interop.exporting import destination, export_entries
from stylegan.interop.sources import GENERATOR_FILE
from stylegan.io.atomic import replacing
from stylegan.locations import expand_home

_CARD_FILE = "README.md"
_MOST_GRID_WIDTH = 2048  # pixels
_MOST_SCORES_BYTES = 2**20


def export_for_hub(network: str, output: str, scores_file: str | None = None, data: str | None = None) -> Path:
    """Write a folder for the Hugging Face hub: the generator, a grid of samples and a model card.

    The folder is written atomically. It replaces only an empty folder, or an earlier export that nobody has changed.

    The card has the scores that a run recorded for this step, and those in `scores_file`. If they include no copy
    check, one is run against `data`, or else against the run's own data if that is still there.
    """
    folder = destination(output)
    _check_is_free(folder)
    given = {} if scores_file is None else _read_scores(scores_file)
    entries = read_network(network, [*ENTRIES, "step", "evaluation"])
    scores = _recorded_scores(network, entries) | given
    if data is not None or not describe_copy_check(scores):
        others = {name: value for name, value in scores.items() if not name.startswith("copies/")}
        scores = others | check_for_copies(entries, data)

    generator = TrainedGenerator(DeviceWeights(entries, "auto"))
    columns = generator.label_dim if 6 <= len(generator.class_names) <= 12 else 8  # Then each class has a column.
    columns = min(columns, _MOST_GRID_WIDTH // generator.image_shape[1])
    samples = generator.images(range(columns * min(columns, 6)))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder, durable=True) as new:
            export_entries(entries, "safetensors", new / GENERATOR_FILE)
            save_png(new / GRID_FILE, grid(enlarged(samples, readable_scale(generator.image_shape)), columns))
            (new / _CARD_FILE).write_bytes(model_card(folder.name, entries, scores, len(samples)).encode())
            _check_is_free(folder)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {cause_of(error)}.") from error
    return folder


def _check_is_free(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, and a hub export is a folder. Choose another name.")
    names, card = {path.name for path in folder.iterdir()}, folder / _CARD_FILE
    is_export = card.is_file() and is_unedited(card.read_bytes().decode(errors="replace"))
    if kept := names - {_CARD_FILE, GRID_FILE, GENERATOR_FILE} or (set() if is_export else names):
        raise InputError(f"{folder} holds {min(kept)}, which would be lost. Choose a new or an empty folder.")


def _recorded_scores(network: str, entries: dict[str, Any]) -> dict[str, float]:
    """The scores that training recorded for the step at which this network was saved.

    They come from the run's `metrics.jsonl`. A best checkpoint also stores the score that made it the best, so that
    score is found even if the checkpoint has been copied out of its run folder.
    """
    step, best = entries.get("step"), entries.get("evaluation", {}).get("best")
    scores = {best["name"]: float(best["score"])} if best and best["step"] == step else {}
    rows = (row for row in scored_rows(network) if row["step"] == step)
    return scores | {name: value for row in rows for name, value in row.items() if name.startswith(PREFIXES)}


def _read_scores(file: str) -> dict[str, float]:
    advice = "Give the output of `stylegan evaluate --json`."
    try:
        with Path(expand_home(file)).open("rb") as opened:
            scores = json.loads(opened.read(_MOST_SCORES_BYTES))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read scores from {file}: {cause_of(error)}. {advice}") from error

    def is_valid(name: str, value: Any) -> bool:
        name = name.removesuffix(ERROR)
        return (
            is_score(name)
            and name.rpartition("/")[2].isdecimal()
            and type(value) in (int, float)
            and math.isfinite(value)
        )

    if not (isinstance(scores, dict) and scores and all(is_valid(*item) for item in scores.items())):
        raise InputError(f"{file} does not hold scores by their full names. {advice}")
    return scores
