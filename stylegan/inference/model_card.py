"""The README.md of a hub export: what the network is, how it was trained and scored, and how to load it.

It is made only from the scores and the metadata of a safetensors export, so it reveals no file path or account name.
"""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash

from stylegan.config.metrics import ERROR, describe_copy_check, format_score, higher_is_better, is_score
from stylegan.interop.sources import GENERATOR_FILE

GRID_FILE = "samples.png"
_STAMP = "\n<!-- Written by stylegan2-flax: {} -->\n"
_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}
_MOST_NAMES = 200
_RECIPE_KEYS = {
    "train/recipe": "Method",
    "train/loss": "Adversarial loss",
    "train/batch": "Batch",
    "train/lr": "Learning rate",
    "train/r1_gamma": "R1 weight γ",
    "train/pl_weight": "Path length weight",
    "train/ema_kimg": "Half-life of the average, in thousands of images",
    "augment/mode": "Augmentation",
    "augment/groups": "Transforms",
    "feature_d/backbone": "Pretrained network in the discriminator",
    "data/mirror": "Mirrored images",
    "seed": "Seed",
}


def model_card(title: str, entries: Mapping[str, Any], scores: Mapping[str, float], shown: int) -> str:
    """The Markdown of a model card for the network in `entries`. `shown` is the number of images in `samples.png`."""
    architecture = entries["architecture"]
    task = [] if architecture["label_dim"] else ["pipeline_tag: unconditional-image-generation"]
    kind = "A conditional" if architecture["label_dim"] else "An unconditional"
    size = f"{architecture['width']}×{architecture['height']} {_COLOURS[architecture['channels']]}"
    parts = [
        "\n".join(["---", "library_name: stylegan2-flax", *task, "tags: [stylegan2, gan, jax]", "---"]),
        f"# {_text(title)}",
        f"{kind} StyleGAN2 generator of {size} images.",
        f"![Samples]({GRID_FILE})",
        f"These are seeds 0 to {shown - 1}, without truncation. They were not selected.",
        *("## How to use it", *_usage(bool(entries["dataset"]["class_names"]))),
        *("## Training data", *_data(entries["dataset"])),
        *("## Training", _training(entries)),
        *("## Scores", *_scores(scores)),
        "## Copy check",
        describe_copy_check(scores) or "No copy check was run, so some samples may be copies of training images.",
        "## Licence",
        "No licence is stated here. The terms of the training images, and of any network it began from, may apply.",
    ]
    body = "\n\n".join(parts) + "\n"
    return body + _stamp(body)


def is_unedited(card: str) -> bool:
    """Whether this is a card exactly as `model_card` wrote it."""
    body = card[: -len(_stamp(""))]
    return card == body + _stamp(body)


def _stamp(body: str) -> str:
    return _STAMP.format(xxhash.xxh3_64_hexdigest(body.encode()))


def _usage(has_classes: bool) -> list[str]:
    python = [
        "import stylegan",
        "",
        'generator = stylegan.load("hf://OWNER/REPO")',
        "images = generator.images(range(16))  # uint8 [16, height, width, channels]",
        *(["of_one_class = generator.images(range(16), label=generator.class_names[0])"] if has_classes else []),
    ]
    return [
        "Install stylegan2-flax, and put this repository's name in place of `OWNER/REPO`. The path of a downloaded "
        f"folder, or of its `{GENERATOR_FILE}`, works too.",
        "```sh\nstylegan generate --network hf://OWNER/REPO --seeds 0-15 --outdir out\n```",
        "\n".join(["```python", *python, "```"]),
    ]


def _data(dataset: Mapping[str, Any]) -> list[str]:
    count = dataset.get("count")
    parts = [f"It was trained on {count:,} images." if count else "The file does not say what it was trained on."]
    if names := dataset["class_names"]:
        parts += [f"The {len(names):,} classes, in order from class 0, are: {_listed(names)}."]
    elif dataset["label_dim"]:
        meaning = f", which stand for: {_listed(dataset['vector_names'])}" if dataset.get("vector_names") else ""
        parts += [f"Each label is a vector of {dataset['label_dim']:,} numbers{meaning}."]
    return parts


def _training(entries: Mapping[str, Any]) -> str:
    architecture, config = entries["architecture"], entries.get("config") or {}
    rows: dict[str, Any] = {
        "Sizes of z and w": f"{architecture['z_dim']} and {architecture['w_dim']}",
        "Channel base and maximum": f"{architecture['channel_base']} and {architecture['channel_max']}",
        "Steps": entries.get("step") and f"{entries['step']:,}",
    }
    if "init" in config:
        rows["Began from"] = "another trained network" if config["init"].get("source") else "random weights"
    for path, label in _RECIPE_KEYS.items():
        section, _, key = path.rpartition("/")
        values = config.get(section, {}) if section else config
        rows[label] = values.get(key) if values.get("enabled", True) else None
    return _table(["Setting", "Value"], [[label, _shown(value)] for label, value in rows.items() if value is not None])


def _scores(scores: Mapping[str, float]) -> list[str]:
    names = [name for name in scores if is_score(name) and not name.startswith("copies/")]
    if not names:
        return ["It has not been scored."]
    rows = [
        [_text(name), format_score(scores, name), "higher" if higher_is_better(name) else "lower"] for name in names
    ]
    legend = "A name gives the measure, the network that judged the images, and the number of samples."
    errors = " The figure after ± is a standard error." * any(name + ERROR in scores for name in names)
    return [_table(["Score", "Value", "Better"], rows), legend + errors]


def _table(heading: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, ["---"] * len(heading), *rows))


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return _listed(value) if isinstance(value, list) else f"{value:.4g}" if isinstance(value, float) else _text(value)


def _listed(names: Sequence[Any]) -> str:
    more = f", and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(_text, names[:_MOST_NAMES])) + more


def _text(value: Any) -> str:
    """The value as Markdown that shows exactly these characters on one line, and never a link, a tag or emphasis."""
    printable = "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))
    return html.escape(re.sub(r"[\\`*_{}\[\]()#!|~$:@]|(?<=www)\.", r"\\\g<0>", printable), quote=False)
