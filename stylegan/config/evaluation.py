"""The section of the config that says how a generator is scored."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from stylegan.config.metrics import METRICS, SCORES
from stylegan.config.section import CommaSeparated, Location, Section, Steps

if TYPE_CHECKING:
    MetricName = str
    ScoreName = str
else:
    MetricName, ScoreName = Literal[*METRICS], Literal[*SCORES]
Features = Literal["inception", "vgg16", "dinov2-small", "dinov2-base", "dinov2-large"]
_CHOICES = ", ".join(
    name if len(metric.scores) == 1 else f"{name} ({' and '.join(score.name for score in metric.scores)})"
    for name, metric in METRICS.items()
)


class EvalConfig(Section):
    """Scoring the averaged generator while it trains."""

    every_steps: Steps | None = None
    """Evaluate at multiples of this step, and at the last step. By default never."""
    metrics: Annotated[list[MetricName], CommaSeparated, Field(min_length=1, description=f"Any of {_CHOICES}.")] = [
        "fid"
    ]
    features: Features = "inception"
    """The feature network. Papers use inception for fid and kid, vgg16 for pr, and dinov2-large for any."""
    weights: Location | None = None
    """A local file of that network's weights. By default they are downloaded."""
    lpips_weights: Location | None = None
    """A local file of LPIPS's channel weights, for ppl. By default they are downloaded."""
    samples: Annotated[int, Field(ge=4, le=100_000_000)] = 50_000
    """The number of generated images to score."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Chooses the generated images. They are the same at every evaluation."""
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    """The number of draws of generated images to average, with the seeds from eval.seed on."""
    copy_check: bool = False
    """End the run with a check for samples that copy training images, even without eval.every_steps."""
    held_out: Location | None = None
    """Real images that are not trained on, to calibrate the copy check. It also works without them."""
    best: ScoreName | None = None
    """The score whose best checkpoint is kept as ckpt_best.pickle. By default that of the first metric."""

    @property
    def scores(self) -> list[str]:
        """The names of the scores that the configured metrics report, such as `precision` and `recall` for `pr`."""
        return [score.name for metric in self.metrics for score in METRICS[metric].scores]

    @model_validator(mode="after")
    def _best_is_measured(self) -> Self:
        if self.best and self.best not in self.scores:
            needed = next(name for name, metric in METRICS.items() if SCORES[self.best] in metric.scores)
            raise ValueError(f"best is {self.best}, which is not measured. Add {needed} to eval.metrics.")
        return self
