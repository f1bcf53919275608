"""Running a user's callback so that a mistake in it loses no work."""

from collections.abc import Callable
from typing import Any

from stylegan.errors import InputError
from stylegan.training.callbacks import Callback


class Guard:
    """Calls a user's hooks. If one raises, this keeps the exception in `error` and asks the run to save and stop."""

    def __init__(self, callback: Callback) -> None:
        self.callback, self.name = callback, type(callback).__name__
        self.error: Exception | None = None

    def call(self, hook: str, step: int, *arguments: Any) -> None:
        if self.error and hook != "on_end":
            return
        try:
            if hook in ("on_log", "on_evaluation"):
                self._add_metrics(getattr(self.callback, hook), step, *arguments)
            else:
                getattr(self.callback, hook)(step, *arguments)
        except Exception as error:
            self.error = self.error or error
            self.callback.run.request_stop(f"an error in {self.name}.{hook}")

    def _add_metrics(self, hook: Callable[[int, dict[str, Any]], None], step: int, metrics: dict[str, float]) -> None:
        """Call a hook that may add to `metrics`. The hook gets a copy, so it cannot change or remove existing ones."""
        hook(step, edited := dict(metrics))
        for name, value in edited.items():
            try:
                metrics.setdefault(str(name), float(value))
            except (TypeError, ValueError):
                raise InputError(f"{self.name} set the metric {name} to {value!r}, which is not a number.") from None
