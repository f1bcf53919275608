"""Which of a run's checkpoints rotation must spare, so that a healthy state outlives any blow-up."""

import dataclasses
from collections.abc import Sequence

TRIAL_STEPS = 1000  # or, earlier in a run, as many steps again as the checkpoint has


@dataclasses.dataclass
class Protection:
    """Each checkpoint's `meta` holds this. Its steps are those of checkpoints."""

    sound: int | None = None  # Training has gone well for a whole trial since.
    on_trial: int | None = None  # the next to become `sound`
    before_changes: list[int] = dataclasses.field(default_factory=list)  # the first that is unproven, and the last
    last_trouble: int = 0

    def resume(self, step: int, present: Sequence[int], *, is_changed: bool) -> None:
        """A start from an older checkpoint may find that what it protected has since been let go."""
        if self.sound is not None and not any(each <= self.sound for each in present):
            self.sound = None
        if self.on_trial not in present:
            self.on_trial = step or None
        self.before_changes = [change for change in self.before_changes if any(each <= change for each in present)]
        if is_changed:
            self.before_changes = sorted({*self._unproven()[:1], step})

    def saving(self, step: int) -> None:
        """Call this for a checkpoint that shows no sign of trouble."""
        if self.on_trial is None:
            self.on_trial = step

    def all_is_well(self, step: int) -> None:
        """Call this when the losses, the logits and the samples have all been found healthy."""
        if self.on_trial and step - max(self.on_trial, self.last_trouble) >= min(self.on_trial, TRIAL_STEPS):
            self.sound, self.on_trial = self.on_trial, None
            self.before_changes = sorted({*self._unproven()[:1], *self.before_changes[-1:]})

    @property
    def steps(self) -> list[int]:
        return sorted({self.sound or 0, self.on_trial or 0, *self.before_changes} - {0})

    @property
    def way_back(self) -> int:
        """The step to return to after a blow-up, or 0 to start over."""
        return next(iter(self._unproven()), self.sound or self.on_trial or 0)

    def _unproven(self) -> list[int]:
        """The changes that no sound checkpoint has followed."""
        return [change for change in self.before_changes if change >= (self.sound or 0)]
