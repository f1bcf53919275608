"""The types that describe a training method: a `Recipe` and its parts.

The step, the state and the log learn about a method only through these.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import optax
from jax import Array

from stylegan.gan.discriminators import Params
from stylegan.images import from_pixels
from stylegan.networks.resampling import block_means

if TYPE_CHECKING:
    from stylegan.data import Dataset
    from stylegan.gan.config import Hyperparameters, StepConfig
    from stylegan.gan.rng import Draws
    from stylegan.gan.state import State

Loss = tuple[Array, dict[str, Array]]  # the loss and its metrics, each with one value a sample
ALWAYS = 2**31  # more images than any run sees


class Labelled(NamedTuple):
    images: Array  # [N, H, W, C], in [-1, 1]
    labels: Array  # [N, label_dim]


@dataclasses.dataclass(frozen=True)
class MicroBatch:
    """The samples that one device works on at a time."""

    indices: Array  # [N], in the global batch
    counted: Array  # [N]; false for those that only pad a half batch that does not divide among the devices
    draw: Callable[[Array], "Draws"]  # the phase's random numbers for any indices
    inputs: Mapping[str, Array]  # the real images and the labels that the phase needs
    zoom: int = 1  # the architecture's

    @property
    def fake_labels(self) -> Array:
        return self.inputs["fake_labels"]

    @property
    def reals(self) -> Labelled:
        """The real images at the size that discriminators see."""
        rows, columns = (side // self.zoom for side in self.inputs["reals"].shape[1:3])
        return Labelled(block_means(from_pixels(self.inputs["reals"]), rows, columns), self.inputs["labels"])


@dataclasses.dataclass(frozen=True, eq=False)
class Phase:
    """One kind of optimiser update in a training step, for one network or both. Each is compiled as one program."""

    id: int  # Random draws and checkpoints depend on it, so it never changes. The built-in recipes use 0 to 4.
    name: str
    network: Literal["G", "D", "GD"]  # which it updates
    loss: Callable[["StepConfig", "State", "Hyperparameters", MicroBatch], Loss]
    interval: Callable[["StepConfig"], int | None] = lambda _: 1  # the steps between two updates; None turns it off
    # The counts of images seen at which it runs. Phases that never run at the same count may share an id.
    stage: Callable[["StepConfig"], range] = lambda _: range(ALWAYS)
    extra_work: float = 0  # by what share it lengthens an ordinary step, for estimates of time
    # By the name of a value that the loss reports: a function that updates the state from its mean over the batch.
    tracks: Mapping[str, Callable[["StepConfig", "State", Array], "State"]] = dataclasses.field(default_factory=dict)
    needs_reals: Callable[["StepConfig"], bool] = lambda _: False
    needs_fake_labels: bool = True
    needs_direction: bool = False
    batch_shrink: int = 1  # Divides the phase's batch size. It must be 1 if the phase needs real images.

    def batch(self, config: "StepConfig") -> int:
        return max(config.batch // self.batch_shrink, 1)


class Judge(Protocol):
    """A discriminator together with its losses. A recipe may have several judges, and sums their losses."""

    def frozen_weights(self, config: "StepConfig") -> Params:
        """This judge's pretrained weights. They are kept in `state.frozen_D`, and are neither trained nor saved."""

    def init(self, config: "StepConfig", key: Array, frozen: Params, example: Labelled) -> Mapping[str, Params]:
        """Initialise this judge's Flax variables, by collection. Its parameters go into `state.state_D.params`."""

    def generator_loss(self, config: "StepConfig", state: "State", reals: Labelled | None, fakes: Labelled) -> Loss:
        """The generator's loss against this discriminator.

        The images are already augmented. `reals` is None unless the adversarial loss needs them.
        """

    def discriminator_loss(self, config: "StepConfig", state: "State", reals: Labelled, fakes: Labelled) -> Loss: ...


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A training method. To make one, change fields of `stylegan2.RECIPE` with `dataclasses.replace`."""

    phases: tuple[Phase, ...]  # in the order in which they run
    judges: tuple[Judge, ...]
    metrics: tuple[str, ...]  # the values that the losses report for the log
    # Both optimisers have a learning rate of 1. The step multiplies their updates by the real one.
    optimizer_G: Callable[["StepConfig"], optax.GradientTransformation]
    optimizer_D: Callable[["StepConfig"], optax.GradientTransformation]
    # From the generator's random weights to those that training starts with. It runs on the host.
    first_weights: Callable[["StepConfig", Params], Params] = lambda _, params_G: params_G
    # The first value of `state.extra`, from the generator's first weights. Each key is an entry of the checkpoint.
    extra_state: Callable[["StepConfig", Params], dict[str, Any]] = lambda *_: {}
    # Computes parts of `state.extra` from the data when a run begins. It is also told whether the images are mirrored,
    # and gets the first state if that has the weights of `init.source`.
    fit: Callable[["StepConfig", "Dataset", bool, "State | None"], dict[str, Any]] = lambda *_: {}
