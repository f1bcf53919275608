"""The table of metrics. The config, the scorer, the choice of the best checkpoint and the report all read it.

A metric is what a user asks for, such as `pr`. It gives one or more scores, such as `precision` and `recall`. A score's
full name adds what judged the images and how many were scored, as in `recall/inception/50000`.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

ERROR = "/error"  # A score's standard error is under its full name plus this.
NEAREST_PAIRS = "nearest-pairs.png"  # The copy check's sheet.


class Score(NamedTuple):
    name: str
    higher_is_better: bool
    noise: float
    """A change smaller than this is never worth a warning."""
    may_worsen: bool = False
    """It often worsens in a healthy run, so that is no sign of trouble unless the user chose it as `eval.best`."""
    logarithmic: bool = False
    """It spans orders of magnitude, so a chart may use a logarithmic axis."""


class Metric(NamedTuple):
    function: str
    """Its name in `stylegan.metrics.measures`. It is not imported here, so that reading a config never loads JAX."""
    scores: tuple[Score, ...]
    judge: Literal["features", "pixels", "lpips"] = "features"
    """What looks at the images: the network that `eval.features` names, no network, or LPIPS."""
    compares_sets: bool = True
    """If false, it measures a generator itself, and needs no real images."""
    samples: int = 50_000
    """How many generated images `stylegan evaluate` scores by default."""


METRICS = {
    "fid": Metric("frechet_distance", (Score("fid", False, noise=0.5, logarithmic=True),)),
    "kid": Metric("kernel_distance", (Score("kid", False, noise=0.002, logarithmic=True),)),
    "pr": Metric(
        "precision_and_recall",
        (Score("precision", True, noise=0.03, may_worsen=True), Score("recall", True, noise=0.03)),
    ),
    "dc": Metric(
        "density_and_coverage",
        (Score("density", True, noise=0.05, may_worsen=True), Score("coverage", True, noise=0.03)),
    ),
    "copies": Metric("share_of_copies", (Score("copies", False, noise=0.02),), judge="pixels", samples=2000),
    "ppl": Metric("path_length", (Score("ppl", False, noise=5, may_worsen=True),), judge="lpips", compares_sets=False),
}
SCORES = {score.name: score for metric in METRICS.values() for score in metric.scores}
PREFIXES = tuple(f"{name}/" for name in SCORES)


def is_score(name: str) -> bool:
    """Whether a key of `metrics.jsonl` is a score's full name, and not its standard error or anything else."""
    return name.startswith(PREFIXES) and not name.endswith(ERROR)


def score_of(name: str) -> Score:
    """The Score that a full name such as `recall/inception/50000` refers to."""
    return SCORES[name.partition("/")[0]]


def higher_is_better(name: str) -> bool:
    return score_of(name).higher_is_better


def format_score(scores: Mapping[str, float], name: str, digits: int = 4) -> str:
    """Format the score `name` as in `12.53 ± 0.41`, or as `12.53` if it has no standard error."""
    error = scores.get(name + ERROR)
    return f"{scores[name]:.{digits}g}" + ("" if error is None else f" ± {float(f'{error:.2g}'):g}")


def copy_check_samples(training_images: int) -> int:
    """How many samples to check for copies of training images, at the end of a run or for a model card."""
    return min(1000, 10 * training_images)


def describe_copy_check(scores: Mapping[str, float]) -> str | None:
    """A message that says what share of samples copy training images, or None if `scores` has no such score."""
    name = next((name for name in scores if name.startswith("copies/") and is_score(name)), None)
    if name is None:
        return None
    count = int(name.rpartition("/")[2])
    return (
        f"{scores[name]:.1%} of {count:,} samples look like copies of training images. Up to 1% is usual for new "
        "images. This is evidence, and no guarantee of privacy."
    )
