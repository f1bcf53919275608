"""`stylegan inspect`: list a run's checkpoints, or show one network."""

import math
from json import dumps
from typing import Any

import tyro

from stylegan.errors import StyleGANError


def inspect(network: tyro.conf.Positional[str], verify: bool = False, json: bool = False) -> None:
    """List a run's checkpoints and snapshots with their scores, or show one network's config and sizes.

    Args:
        network: A run folder, RUN:best, a checkpoint, an export, a .pkl or .pt, a URL or demo.
        verify: Check every byte, and fail if anything is damaged.
        json: Print JSON in place of text.
    """
    from stylegan.inference.runs import with_scores
    from stylegan.interop.summary import summarize

    summary = _printable(with_scores(summarize(network, verify=verify), network))
    summary.get("dataset", {}).pop("sketch", None)  # kilobytes of hashes
    if json:
        print(dumps(summary, indent=2))
    elif "checkpoints" in summary:
        _print_folder(summary)
    else:
        _print_network(summary)

    failed = [row["file"] for kind in ("checkpoints", "snapshots") for row in summary.get(kind, []) if row["problem"]]
    if verify and failed:
        raise StyleGANError(f"Not verified: {', '.join(failed)}.")
    if verify and summary.get("checkpoints") == [] and summary["set_aside"]:
        raise StyleGANError(f"Every checkpoint in {summary['path']} has been set aside as damaged.")


def _print_folder(summary: dict[str, Any]) -> None:
    print(summary["path"])
    files = summary["checkpoints"] + summary["snapshots"]
    scores = list(dict.fromkeys(name for row in files for name in row["scores"]))
    rows = [
        (row["file"], _or_dash(row["step"]), _size(row["bytes"]), row["status"], *_scores(row, scores)) for row in files
    ]
    rows += [(name, "-", "-", "set aside", *["-"] * len(scores)) for name in summary["set_aside"]]
    _print_table([("file", "step", "size", "status", *scores), *rows])
    if summary["snapshots"]:
        print(f"Resume, with --go-back-to STEP: {_steps(summary['checkpoints'])}")
        print(f"Sample or fine-tune, as RUN:STEP: {_steps(files)}")
    for row in files:
        if row["problem"]:
            print(row["problem"])


def _steps(rows: list[dict[str, Any]]) -> str:
    return ", ".join(map(str, sorted({row["step"] for row in rows if row["bytes"]}))) or "none"


def _print_network(summary: dict[str, Any]) -> None:
    import yaml

    print(summary["path"])
    numbers = {"step": summary["step"], "format": summary["format_version"]}
    known = [f"{name} {number}" for name, number in numbers.items() if number is not None]
    print(", ".join([summary["kind"], *known, _size(summary["bytes"]), summary["status"]]))
    for name, value in summary["scores"].items():
        print(f"{name} {value:.4g}")
    rows = [(name, str(entry["arrays"]), _size(entry["bytes"])) for name, entry in summary["entries"].items()]
    _print_table([("entry", "arrays", "size"), *rows])
    for name in ("architecture", "dataset", "config", "meta"):
        if summary.get(name):
            print(yaml.safe_dump({name: summary[name]}, sort_keys=False, allow_unicode=True), end="")


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _scores(row: dict[str, Any], names: list[str]) -> list[str]:
    return [f"{row['scores'][name]:.4g}" if name in row["scores"] else "-" for name in names]


def _or_dash(value: int | None) -> str:
    return "-" if value is None else str(value)


def _size(count: int | None) -> str:
    from rich.filesize import decimal

    return "-" if count is None else decimal(count)


def _printable(value: Any) -> Any:
    """Convert `value` recursively to JSON's types. A stored config may hold others, such as arrays and sets."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _printable(child) for key, child in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_printable(child) for child in value]
    is_json = value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)
