"""The data, loss and callbacks that a Python program can pass to `stylegan.train`."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp

from stylegan.errors import InputError
from stylegan.gan.adversarial import needs_real
from stylegan.training.callbacks import Callback

_LOGITS = jax.ShapeDtypeStruct((4, 3), jnp.float32)


class CustomLoss:
    """A user's loss object, checked and wrapped for one run.

    Wrappers compare by identity, so each run compiles its own training step. A cached step could be stale, since the
    user may have changed the object between runs.
    """

    def __init__(self, loss: Any) -> None:
        self.name = getattr(loss, "__name__", type(loss).__name__)
        self.needs_real = needs_real(loss)
        self.generator = self._checked(loss, "generator", _LOGITS if self.needs_real else None)
        self.discriminator = self._checked(loss, "discriminator", _LOGITS)

    def _checked(self, loss: Any, name: str, real: jax.ShapeDtypeStruct | None) -> Any:
        if not callable(method := getattr(loss, name, None)):
            raise InputError(f"The loss {self.name} has no method {name}(real, fake). For one of ours, set train.loss.")
        try:
            result = jax.eval_shape(lambda *logits: method(*logits), real, _LOGITS)
        except Exception as error:
            advice = "" if real else " It gets None for real, unless the loss has `needs_real = True`."
            if isinstance(loss, type):
                advice = f" Pass an instance: {self.name}()."
            raise InputError(f"{self.name}.{name}(real, fake) failed: {error!r}.{advice}") from error
        if getattr(result, "shape", None) not in (_LOGITS.shape, _LOGITS.shape[:1], ()):
            raise InputError(f"{self.name}.{name} must return a loss for each logit, or their mean, not {result}.")
        return method


@dataclasses.dataclass(frozen=True)
class Extensions:
    data: Any = None
    loss: CustomLoss | None = None
    callbacks: tuple[Callback, ...] = ()

    @classmethod
    def checked(cls, data: Any, loss: Any, callbacks: Iterable[Callback]) -> Self:
        given = tuple(callbacks) if isinstance(callbacks, Iterable) else (callbacks,)
        for callback in given:
            if not isinstance(callback, Callback):
                raise InputError(f"callbacks takes instances of a subclass of stylegan.Callback, not {callback!r}.")
        return cls(data, None if loss is None else CustomLoss(loss), given)

    @property
    def loss_name(self) -> str | None:
        return self.loss.name if self.loss else None

    @property
    def watch_saves(self) -> bool:
        return any(type(callback).on_save is not Callback.on_save for callback in self.callbacks)
