"""The sections of the config for small data sets: augmentation, fine-tuning and few-shot adaptation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from stylegan.config.section import CommaSeparated, Location, Section, Steps

Group = Literal["blit", "geometry", "colour", "diffaugment"]


class AugmentConfig(Section):
    """Augmentation of the discriminator's inputs, which keeps it from memorising a small data set."""

    mode: Literal["none", "fixed", "ada"] = "ada"
    """ada adapts the probability p to how much the discriminator overfits, and fixed keeps it at augment.p."""
    p: Annotated[float, Field(ge=0, le=1)] | None = None
    """The probability of each transform. fixed needs it. ada starts from it, or by default from 0."""
    target: float = Field(default=0.6, ge=-1, le=1)
    """ada raises p while the mean sign of the real logits is above this, and lowers it otherwise."""
    kimg: PositiveFloat | None = None
    """Thousands of images in which p can go from 0 to 1. By default 500, or 100 when fine-tuning."""
    groups: Annotated[list[Group], CommaSeparated, Field(min_length=1)] = ["blit", "geometry", "colour"]
    """The kinds of transform to use: any of ADA's blit, geometry and colour, or diffaugment alone."""

    @field_validator("groups")
    @classmethod
    def _diffaugment_alone(cls, groups: list[Group]) -> list[Group]:
        if "diffaugment" in groups and len(set(groups)) > 1:
            raise ValueError("diffaugment has shifts and colours of its own. Use it alone, or leave it out.")
        return groups

    @model_validator(mode="after")
    def _fixed_needs_p(self) -> Self:
        if self.mode == "fixed" and self.p is None:
            raise ValueError("The mode fixed needs a probability. Set augment.p, from 0 to 1.")
        return self


class InitConfig(Section):
    """Fine-tuning: a new run that starts from another network's weights."""

    source: Location | None = None
    """A run, a checkpoint, an export, a .pkl or .pt, a URL or demo. It decides the keys of model."""
    only: Annotated[list[str], CommaSeparated] | None = None
    """The parts to take from the source, such as G or D/b32. By default all."""
    ignore: Annotated[list[str], CommaSeparated] | None = None
    """Parts that start from random weights, such as G/mapping."""
    freeze_d: Annotated[int, Field(ge=0, le=1000)] | None = None
    """How many of the discriminator's layers, from the highest resolution, are not trained. By default none."""


class AdaptConfig(Section):
    """Few-shot adaptation of init.source to about ten images (Ojha et al. 2021)."""

    enabled: bool = False
    """Train with latent anchors, a patch discriminator and distance consistency."""
    anchors: Annotated[int, Field(gt=0, le=100_000_000)] | None = None
    """The number of latent anchors. By default, one for each image."""
    anchor_interval: Steps = 4
    """Steps between those that sample near the anchors and judge whole images."""
    anchor_spread: NonNegativeFloat = 0.1
    """Standard deviation of the latents around an anchor."""
    consistency_weight: NonNegativeFloat = 1000
    """Weight of the distance consistency loss, which keeps the source's diversity."""
