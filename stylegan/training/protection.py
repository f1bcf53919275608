"""Choosing older checkpoints to protect from rotation, so that a diverged run has a healthy state to go back to.

A checkpoint is *proven* healthy once training has gone on from it for `PROOF_STEPS` with no sign of divergence.
"""

import dataclasses
from collections.abc import Sequence

PROOF_STEPS = 1000  # A checkpoint of an earlier step N needs only N further steps.


@dataclasses.dataclass
class Protection:
    """The steps of the older checkpoints that rotation must keep, so that a diverged run can go back to one.

    Each checkpoint's `meta` stores these fields, so do not rename them.

    Attributes:
        sound: The newest checkpoint that is proven healthy, because training went on from it without trouble.
        on_trial: The candidate: the checkpoint that is waiting to be proven healthy.
        before_changes: The checkpoint before the user's latest change of hyperparameters, data or loss. If no state
            has been proven since an earlier change, also the checkpoint before the first such change.
        last_trouble: The last step at which a loss, a gradient or a preview looked wrong.
    """

    sound: int | None = None
    on_trial: int | None = None
    before_changes: list[int] = dataclasses.field(default_factory=list)
    last_trouble: int = 0

    def resume(self, step: int, present: Sequence[int], *, is_changed: bool) -> None:
        """Update the protected steps when the run resumes at `step`.

        `present` lists the steps that still have a checkpoint, and protected steps that have lost theirs are dropped.
        `is_changed` says that the settings or data have changed, in which case `step` is protected too.
        """
        if self.sound is not None and not any(each <= self.sound for each in present):
            self.sound = None
        if self.on_trial not in present:
            self.on_trial = step or None
        self.before_changes = [change for change in self.before_changes if any(each <= change for each in present)]
        if is_changed:
            self.before_changes = sorted({*self._unproven()[:1], step})

    def saving(self, step: int) -> None:
        """Make the checkpoint of `step` the candidate to be proven healthy, unless there already is a candidate.

        Call this only if the state shows no sign of divergence.
        """
        if self.on_trial is None:
            self.on_trial = step

    def all_is_well(self, step: int) -> None:
        """Mark the candidate checkpoint as proven healthy, if training has since gone long enough without trouble.

        Call this when the losses and a preview are healthy.
        """
        if self.on_trial and step - max(self.on_trial, self.last_trouble) >= min(self.on_trial, PROOF_STEPS):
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
        """The steps at which the user changed the settings, and after which no checkpoint has been proven healthy."""
        return [change for change in self.before_changes if change >= (self.sound or 0)]
