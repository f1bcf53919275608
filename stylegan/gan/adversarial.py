"""The adversarial losses. Each turns the discriminator's logits into a loss for G and a loss for D."""

from typing import Protocol

import jax.numpy as jnp
from jax import Array
from jax.nn import relu, softplus


class AdversarialLoss(Protocol):
    """A GAN objective: the generator's loss and the discriminator's, from the logits of real and fake images.

    Both methods take logits [N, patches] and return a loss of that shape. Usually patches = 1, the whole image.
    `generator` gets None for `real`, unless the object has `needs_real = True`.
    """

    def generator(self, real: Array, fake: Array) -> Array: ...

    def discriminator(self, real: Array, fake: Array) -> Array: ...


class Logistic:
    """The non-saturating loss (Goodfellow et al. 2014): −log σ(D(G(z))), and −log σ(D(x)) − log(1 − σ(D(G(z))))."""

    def generator(self, real: Array, fake: Array) -> Array:
        return softplus(-fake)

    def discriminator(self, real: Array, fake: Array) -> Array:
        return softplus(-real) + softplus(fake)


class Hinge:
    """The hinge loss (Lim and Ye 2017)."""

    def generator(self, real: Array, fake: Array) -> Array:
        return -fake

    def discriminator(self, real: Array, fake: Array) -> Array:
        return relu(1 - real) + relu(1 + fake)


class Relativistic:
    """The relativistic loss (Jolicoeur-Martineau 2019), which compares each fake with the real image at its index."""

    needs_real = True

    def generator(self, real: Array, fake: Array) -> Array:
        return softplus(real - fake)

    def discriminator(self, real: Array, fake: Array) -> Array:
        return softplus(fake - real)


LOGISTIC, HINGE, RELATIVISTIC = Logistic(), Hinge(), Relativistic()


def needs_real(loss: AdversarialLoss) -> bool:
    return getattr(loss, "needs_real", False)


def loss_at_chance(loss: AdversarialLoss) -> float:
    """The loss of a discriminator that cannot tell real from fake."""
    zero = jnp.zeros((1, 1))
    return loss.discriminator(zero, zero).item()
