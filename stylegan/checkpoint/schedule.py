"""When the next periodic save is due."""

from collections.abc import Callable, Iterable

RETRY_SECONDS = 30
_LONGEST_SOONER_SECONDS = 600


class Schedule:
    def __init__(self, periods: Iterable[int | None], every_minutes: float | None, clock: Callable[[], float]) -> None:
        self._periods = [period for period in periods if period]
        self._interval = every_minutes * 60 if every_minutes else float("inf")
        self._clock = clock
        self._early = float("inf")  # a shorter interval, which doubles with each save
        self.restart(0)

    def restart(self, step: int) -> None:
        """Restart the wait for the next save, after `step` was saved or restored."""
        self._step = step
        self._early *= 2
        self._deadline = self._clock() + min(self._early, self._interval)

    def save_sooner(self, seconds: float) -> None:
        self._early = seconds
        self._deadline = min(self._deadline, self._clock() + seconds)

    @property
    def saves_sooner(self) -> bool:
        return self._early < min(self._interval, _LONGEST_SOONER_SECONDS)

    def retry_soon(self) -> None:
        self._deadline = min(self._deadline, self._clock() + RETRY_SECONDS)

    def due(self, step: int) -> bool:
        # A multiple that has been passed counts too, for a loop that takes several steps between two calls.
        reached_multiple = any(step // period > self._step // period for period in self._periods)
        return reached_multiple or self._clock() >= self._deadline
