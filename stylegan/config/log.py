"""The section of the config that says what a run reports, and where."""

from typing import Annotated, Literal

from pydantic import Field

from stylegan.config.section import Section, Steps


class LogConfig(Section):
    """What to report."""

    every_steps: Steps = 10
    """Steps between lines of metrics.jsonl."""
    preview_steps: Steps = 250
    """Steps between preview grids."""
    previews: Annotated[int, Field(ge=2, le=1_000_000)] | None = 50
    """How many previews to keep, beside those with a snapshot. They thin out toward the past. null keeps all."""
    wandb: Literal["disabled", "offline", "online"] = "disabled"
    """Report to Weights & Biases. offline writes its files in the run folder, to sync later."""
    wandb_project: Annotated[str, Field(min_length=1)] = "stylegan2-flax"
    """The wandb project."""
    tensorboard: bool = False
    """Write TensorBoard's event files in the run folder."""
