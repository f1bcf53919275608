"""The section of the config for the feature discriminator."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from stylegan.config.section import Location, Section


class FeatureDConfig(Section):
    """Small heads on a frozen pretrained network, which judge images beside the ordinary discriminator."""

    enabled: bool = False
    """Train with the feature discriminator too."""
    backbone: Literal["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"] = "timm/resnet18.a1_in1k"
    """The pretrained network, by its name on Hugging Face. It is downloaded once."""
    weights: Location | None = None
    """A file with the backbone's weights, in place of the download."""
    resolution: Annotated[int, Field(ge=32, le=1024)] | None = None
    """The size at which the backbone sees the images. By default their own, but from 64 to 256."""
    width: Annotated[int, Field(gt=0, le=4096)] | None = None
    """Channels of the heads, and of the projections that they read. By default 64, or 128 in fast."""
    loss_weight: PositiveFloat = 1
    """Weight of the heads' loss for the generator, where the ordinary discriminator's has 1."""
    reconstruct: bool | None = None
    """Also train the generator to reconstruct real images. By default in fast, unless its source is wide."""
