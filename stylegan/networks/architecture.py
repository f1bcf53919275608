"""Everything that decides the shapes and the meaning of the networks' weights."""

import dataclasses

from stylegan.config.sizes import base_grid


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The sizes and layout of the generator and the discriminator.

    A checkpoint stores these fields, so that sampling needs neither the config file nor the data.

    A block is named by its resolution: 4, 8, 16 and so on. For rectangular images the first block's grid is not 4×4,
    but the blocks keep those names, and the channel counts that go with them.
    """

    width: int
    height: int
    channels: int
    label_dim: int
    z_dim: int
    w_dim: int
    mapping_layers: int
    channel_base: int
    channel_max: int
    conv_clamp: float | None
    discriminator: str
    d_channel_base: int | None = None
    d_channel_max: int | None = None
    d_dense_features: int | None = None
    d_mapping_layers: int = 8
    detail_blocks: int | None = None

    @property
    def coarse(self) -> "Architecture":
        """The networks without the generator's `detail_blocks`. Discriminators see pictures of this size."""
        width, height = self.width // self.zoom, self.height // self.zoom
        return dataclasses.replace(self, width=width, height=height, detail_blocks=None)

    @property
    def zoom(self) -> int:
        """How many times the detail blocks enlarge a side of the coarse picture."""
        return 1 << (self.detail_blocks or 0)

    @property
    def blocks(self) -> list[int]:
        """The blocks' resolutions, from the lowest."""
        *_, doublings = base_grid(self.width, self.height)
        return [4 << k for k in range(doublings + 1)]

    @property
    def num_styles(self) -> int:
        return 2 * len(self.blocks)

    @property
    def noise_shapes(self) -> list[tuple[int, int]]:
        """The height and width of each styled convolution's noise, in the order of the layers."""
        return [self.grid(block) for block in self.blocks for _ in range(2)][1:]

    def grid(self, block: int) -> tuple[int, int]:
        """A block's height and width in pixels."""
        shrink = self.blocks[-1] // block
        return self.height // shrink, self.width // shrink

    def features(self, block: int) -> int:
        return min(self.channel_base // block, self.channel_max)

    def d_features(self, block: int) -> int:
        """The number of channels in a discriminator block: the generator's, unless a `d_channel_*` field is set."""
        return min((self.d_channel_base or self.channel_base) // block, self.d_channel_max or self.channel_max)
