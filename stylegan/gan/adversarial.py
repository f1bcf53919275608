"""The adversarial losses, from the discriminator's logits to a loss for each."""

from typing import Protocol

import jax.numpy as jnp
from jax import Array
from jax.nn import relu, softplus


class AdversarialLoss(Protocol):
    """Both methods take logits [N, patches] and return a loss of that shape. The whole image is usually the one patch.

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
    """Lim and Ye 2017."""

    def generator(self, real: Array, fake: Array) -> Array:
        return -fake

    def discriminator(self, real: Array, fake: Array) -> Array:
        return relu(1 - real) + relu(1 + fake)


class Relativistic:
    """Each fake is judged against the real image at its index (Jolicoeur-Martineau 2019)."""

    needs_real = True

    def generator(self, real: Array, fake: Array) -> Array:
        return softplus(real - fake)

    def discriminator(self, real: Array, fake: Array) -> Array:
        return softplus(fake - real)


LOSSES: dict[str, AdversarialLoss] = {"logistic": Logistic(), "hinge": Hinge(), "relativistic": Relativistic()}


def needs_real(loss: AdversarialLoss) -> bool:
    return getattr(loss, "needs_real", False)


def loss_at_chance(loss: AdversarialLoss) -> float:
    """The loss of a discriminator that cannot tell real from fake."""
    zero = jnp.zeros((1, 1))
    return loss.discriminator(zero, zero).item()
