"""StyleGAN2 (Karras et al. 2020): the generator's loss, path length, the discriminator's loss and R1, in turn."""

from collections.abc import Mapping
from typing import Any

from jax import Array

from stylegan.augment import augment, controller
from stylegan.gan import losses
from stylegan.gan.adversarial import needs_real
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.optimizers import lazy_adam
from stylegan.gan.recipe import Labelled, Loss, MicroBatch, Phase, Recipe
from stylegan.gan.rng import Draws
from stylegan.gan.state import State, toward

W_AVG_RATE = 0.005
FAKE, REAL = 0, 1  # A sample's fake and real images are augmented with different random numbers.


class Ordinary:
    """The discriminator that `model.discriminator` names, as a `Judge` with the loss that `train.loss` names."""

    def frozen_weights(self, config: StepConfig) -> Params:
        return config.discriminator_factory.frozen_weights()

    def init(self, config: StepConfig, key: Array, frozen: Params, example: Labelled) -> Mapping[str, Params]:
        return config.discriminator.apply({"frozen": frozen}, *example, rngs=key, mutable=True)[1]

    def generator_loss(self, config: StepConfig, state: State, reals: Labelled | None, fakes: Labelled) -> Loss:
        real = reals and self.logits(config, state, reals)
        return losses.generator_loss(config.loss, real, self.logits(config, state, fakes))

    def discriminator_loss(self, config: StepConfig, state: State, reals: Labelled, fakes: Labelled) -> Loss:
        real, fake = (self.logits(config, state, images) for images in (reals, fakes))
        return losses.discriminator_loss(config.loss, real, fake)

    def logits(self, config: StepConfig, state: State, images: Labelled) -> Array:
        """The discriminator's logits, [N, patches]. Usually patches = 1, the whole image."""
        logits: Any = config.discriminator.apply(state.variables_D, *images)
        return logits.reshape(len(logits), -1)


ORDINARY = Ordinary()


def augmented(config: StepConfig, state: State, draws: Draws, images: Labelled, kind: int) -> Labelled:
    """Apply the run's augmentation to the images. `kind`, FAKE or REAL, chooses which random numbers it uses."""
    if not config.augment_groups:
        return images
    assert draws.uniforms is not None
    pixels = augment(images.images, draws.uniforms[:, kind], state.augment["p"], config.augment_groups)
    return Labelled(pixels, images.labels)


def _generator(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    draws = batch.draw(batch.indices)
    fakes, w = losses.generate(config, state.state_G.params, draws, batch.fake_labels)
    fakes = augmented(config, state, draws, fakes, FAKE)
    reals = augmented(config, state, draws, batch.reals, REAL) if needs_real(config.loss) else None
    loss, metrics = losses.total(*(judge.generator_loss(config, state, reals, fakes) for judge in config.recipe.judges))
    return loss, metrics | {"w": w}


def _path_length(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    params, draws = state.state_G.params, batch.draw(batch.indices)
    return losses.path_length_penalty(config, params, draws, batch.fake_labels, state.pl_mean, batch.counted)


def _discriminator(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    draws, judges = batch.draw(batch.indices), config.recipe.judges
    fakes, w = losses.generate(config, state.state_G.params, draws, batch.fake_labels)
    fakes, reals = augmented(config, state, draws, fakes, FAKE), augmented(config, state, draws, batch.reals, REAL)
    loss, metrics = losses.total(*(judge.discriminator_loss(config, state, reals, fakes) for judge in judges))
    return loss, metrics | {"w": w}


def _r1(config: StepConfig, state: State, hyperparameters: Hyperparameters, batch: MicroBatch) -> Loss:
    """The R1 penalty. Only the ordinary discriminator has it, whatever other judges a recipe has."""
    draws = batch.draw(batch.indices)

    def logits(reals: Labelled) -> Array:
        return ORDINARY.logits(config, state, augmented(config, state, draws, reals, REAL))

    return losses.r1_penalty(logits, batch.reals, hyperparameters.r1_gamma)


def _track_w(config: StepConfig, state: State, w: Array) -> State:
    return state.replace(w_avg=toward(state.w_avg, w, W_AVG_RATE))


def _track_length(config: StepConfig, state: State, length: Array) -> State:
    return state.replace(pl_mean=toward(state.pl_mean, length, losses.PL_MEAN_RATE))


def _track_signs(config: StepConfig, state: State, sign: Array) -> State:
    return state.replace(augment=controller.observe(state.augment, sign)) if config.ada else state


GENERATOR = Phase(
    id=0,
    name="GENERATOR",
    network="G",
    loss=_generator,
    tracks={"w": _track_w},
    needs_reals=lambda config: needs_real(config.loss),
)
PATH_LENGTH = Phase(
    id=1,
    name="PATH_LENGTH",
    network="G",
    loss=_path_length,
    interval=lambda config: config.pl_interval if config.pl_weight else None,
    tracks={"w": _track_w, "length": _track_length},
    needs_direction=True,
    batch_shrink=2,
)
DISCRIMINATOR = Phase(
    id=2,
    name="DISCRIMINATOR",
    network="D",
    loss=_discriminator,
    tracks={"w": _track_w, "signs/real": _track_signs},
    needs_reals=lambda _: True,
)
R1 = Phase(
    id=3,
    name="R1",
    network="D",
    loss=_r1,
    interval=lambda config: config.r1_interval if config.uses_r1 else None,
    needs_reals=lambda _: True,
    needs_fake_labels=False,
)
RECIPE = Recipe(
    phases=(GENERATOR, PATH_LENGTH, DISCRIMINATOR, R1),
    judges=(ORDINARY,),
    metrics=("loss/G", "loss/pl", "loss/D", "logits/real", "logits/fake", "signs/real", "loss/r1"),
    optimizer_G=lambda config: (config.optimizer or lazy_adam)(config.pl_interval),
    optimizer_D=lambda config: (config.optimizer or lazy_adam)(config.r1_interval),
)
