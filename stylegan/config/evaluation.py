"""The section of the config that says how a generator is scored."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stylegan.config.section import CommaSeparated, Location, Section, Steps

Metric = Literal["fid", "kid", "pr"]
Score = Literal["fid", "kid", "precision", "recall"]
Features = Literal["inception", "dinov2-small"]


class EvalConfig(Section):
    """Scoring the averaged generator while it trains."""

    every_steps: Steps | None = None
    """Evaluate at multiples of this step, and at the last step. By default never."""
    metrics: Annotated[list[Metric], CommaSeparated, Field(min_length=1)] = ["fid"]
    """Any of fid, kid and pr, which is precision and recall."""
    features: Features = "inception"
    """The feature network. Scores compare with papers only for inception."""
    weights: Location | None = None
    """A local file of that network's weights. By default they are downloaded."""
    samples: Annotated[int, Field(ge=4, le=100_000_000)] = 50_000
    """The number of generated images to score."""
    best: Score | None = None
    """The score whose best checkpoint is kept as ckpt_best.pickle. By default that of the first metric."""

    @property
    def scores(self) -> list[str]:
        return [score for metric in self.metrics for score in (["precision", "recall"] if metric == "pr" else [metric])]

    @model_validator(mode="after")
    def _best_is_measured(self) -> Self:
        if self.best and self.best not in self.scores:
            needed = self.best if self.best in ("fid", "kid") else "pr"
            raise ValueError(f"best is {self.best}, which is not measured. Add {needed} to eval.metrics.")
        return self
