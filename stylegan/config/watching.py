"""The sections of the config that say how a run is watched: its logs and its evaluation."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stylegan.config.section import CommaSeparated, Location, Section, Steps

Metric = Literal["fid", "kid", "pr"]
Score = Literal["fid", "kid", "precision", "recall"]
Features = Literal["inception", "dinov2-small"]


class LogConfig(Section):
    """What to report."""

    every_steps: Steps = 10
    """Steps between lines of metrics.jsonl."""
    preview_steps: Steps = 250
    """Steps between preview grids."""
    wandb: Literal["disabled", "offline", "online"] = "disabled"
    """Report to Weights & Biases. offline writes its files in the run folder, to sync later."""
    wandb_project: Annotated[str, Field(min_length=1)] = "stylegan2-flax"
    """The wandb project."""
    tensorboard: bool = False
    """Write TensorBoard's event files in the run folder."""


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
