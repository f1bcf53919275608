"""Stopping a run that has diverged, and working out the command that recovers it.

A run has diverged if its losses have blown up, its gradients are no longer finite, or its samples have collapsed. Each
sign has to last for a while, so that a passing spike stops nothing.
"""

import contextlib
import itertools
import logging
from typing import Any

from stylegan import parallel
from stylegan.config import keys
from stylegan.errors import StyleGANError
from stylegan.run_files import Diverged
from stylegan.tracking.events import Event
from stylegan.tracking.variety import Variety
from stylegan.training.callbacks.log import Log
from stylegan.training.resolved_config import changed_hyperparameters, hyperparameters
from stylegan.training.resume import migrated_values
from stylegan.training.run import Run

log = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 8
MOST_BLOWN_UP_STEPS = 8
_BLOWN_UP = 1e3  # for a loss or a mean logit. docs/measurements.md gives those of healthy runs.
_BLOWN_UP_FOR_ANY_LOSS = 1e6  # A user's loss, such as Wasserstein's, has a scale of its own.
_STEPS_BETWEEN_CHECKS = 10  # Each check waits for the devices.
_STEPS_TO_RESET = 16  # This many normal steps in a row reset the count of blown-up ones.
_STEPS_OF_COLLAPSE = 10  # The least time between the first collapsed preview and the one that stops the run.
_LOW_SPREAD = 0.2
_RATES = "train.lr", "train.lr_d"


class Divergence:
    """Detects a diverged run from its losses, skipped updates and previews, and stops it.

    The loop calls `after_step`. The code that saves checkpoints asks `in_doubt`, `is_troubled` and `ruin` whether the
    current state is healthy.
    """

    def __init__(self, run: Run, logger: Log) -> None:
        self.run, self._log = run, logger
        self._blown_up_steps: list[int] = []  # since the count was last reset
        self._last_normal_step = 0  # of this start, at which the losses were checked and found normal
        self._has_warned = False

    def after_step(self, variety: Variety | None) -> None:
        """Raise StyleGANError if the run has diverged. `variety` has the diversity of this step's preview, if any."""
        run = self.run
        is_due = any(run.step % every == 0 for every in (_STEPS_BETWEEN_CHECKS, run.config.log.every_steps))
        if variety:
            self._record_preview(variety)
        if variety or is_due or self._blown_up_steps:
            self.check()
        if variety and variety.collapse:
            *_, first = itertools.takewhile(lambda event: Variety.of_event(event).collapse, reversed(self._previews()))
            if run.step - first["step"] >= _STEPS_OF_COLLAPSE:
                self.give_up(variety.collapse)

    def ruin(self) -> str | None:
        """Why the present state is not healthy, or None if it is. Only host 0 can tell, so the others get None."""
        if not parallel.is_main_process():
            return None
        latest = Variety.of_event(previews[-1]) if (previews := self._previews()) else Variety()
        return self._too_many_skips() or self._blow_up() or latest.collapse

    @property
    def ends_ruined(self) -> str | None:
        """Why the run's final state is not healthy. None if it is healthy, or if this is not the last step.

        At the last step any sign of divergence counts, since no later step can show that it was only a passing spike.
        """
        return self.ruin() if self.run.step >= self.run.last_step else None

    @property
    def is_troubled(self) -> bool:
        """Whether this step's losses or the latest preview show even a slight sign of divergence. Call on host 0."""
        return _is_suspect(self._previews()) or self.run.protection.last_trouble == self.run.step

    def in_doubt(self) -> bool:
        """Whether the run may be starting to diverge: an update was just skipped, or a loss has blown up.

        With `train.stop_on_divergence` false, only a short streak of skipped updates counts. All hosts give the same
        answer.
        """
        if not self.run.config.train.stop_on_divergence:
            return 0 < self._skips() < MOST_SKIPS_IN_A_ROW
        return bool(self._skips() or self._blow_up())

    @parallel.first_host_only
    def check(self) -> None:
        """Check this step's losses and gradients, and report divergence if they have been abnormal for too long."""
        run, blow_up, steps = self.run, self._blow_up(), self._blown_up_steps
        if self._skips() or blow_up:
            run.protection.last_trouble = run.step
        elif not steps:
            self._last_normal_step = run.step
        if cause := self._too_many_skips():
            self.give_up(cause)
        if blow_up and run.step not in steps[-1:]:
            self._blown_up_steps = [*steps[-MOST_BLOWN_UP_STEPS:], run.step]
        elif steps and run.step - steps[-1] >= _STEPS_TO_RESET:
            self._blown_up_steps = []
        if blow_up and len(self._blown_up_steps) >= MOST_BLOWN_UP_STEPS:
            self.give_up(blow_up)

    def give_up(self, cause: str, saved_as: str | None = None) -> None:
        """Record that the run has diverged, and raise. With `train.stop_on_divergence` false, only warn, once."""
        run = self.run
        if self._has_warned:
            return
        step, values, advice = self._way_back()
        message = f"Training has diverged: by step {run.step}, {cause}."
        if run.config.train.stop_on_divergence:
            message += (
                f" That state {f'is only in {saved_as}' if saved_as else 'was not saved'}. If this is as you intend, "
                f"set train.stop_on_divergence to false. {advice}"
            )
        else:
            message += f" It goes on, since train.stop_on_divergence is false. {advice}"
        self._log.logger.diverged(
            run.step, cause=cause, healthy_step=self.healthy_step(), go_back_to=step, values=values, message=message
        )
        if run.config.train.stop_on_divergence:
            healthy_step = max(self.healthy_step(), 0 if _is_suspect(self._previews()) else step)
            now = hyperparameters(keys.flatten(run.config.model_dump(mode="json")))
            run.dir.remember(diverged=Diverged(step=run.step, healthy_step=healthy_step, message=message, values=now))
            run.dir.checkpoints.send_record()
            raise StyleGANError(message)
        log.warning("%s", message)
        self._has_warned = True

    def healthy_step(self) -> int:
        """The latest step that is known to have been healthy, or 0.

        A collapse shows only in a preview. So if the latest preview looks bad, no step since the last good one counts.
        """
        previews = self._previews()
        good = (each["step"] for each in previews if each.get("healthy", not Variety.of_event(each).collapse))
        return max([*good, 0 if _is_suspect(previews) else self._last_normal_step])

    def _record_preview(self, variety: Variety) -> None:
        run = self.run
        is_suspect = _is_suspect([*self._previews(), vars(variety)])
        is_healthy = not (is_suspect or self._skips() or self._blow_up())
        self._log.logger.measured(run.step, variety, is_healthy=is_healthy)
        if is_healthy:
            self._has_warned = False
            run.protection.all_is_well(run.step)
        else:
            run.protection.last_trouble = run.step

    def _previews(self) -> list[Event]:
        return self.run.dir.record.events.of("diversity")

    def _skips(self) -> int:
        return int(parallel.unreplicate(self.run.state.skipped_in_a_row).max())

    def _too_many_skips(self) -> str | None:
        skips = self._skips()
        return f"{skips} updates in a row had gradients that were not finite" if skips >= MOST_SKIPS_IN_A_ROW else None

    def _blow_up(self) -> str | None:
        """A phrase that says which loss or mean logit of this step has blown up, or None if none has."""
        run, names = self.run, ["loss/G", "loss/D", "logits/real", "logits/fake"]
        if run.config.train.loss == "relativistic" and not run.custom_loss:
            names = names[:2]  # Only the gap between its logits matters, and the losses show that.
        values = parallel.unreplicate({name: run.state.statistics[name] for name in names})
        limit = _BLOWN_UP_FOR_ANY_LOSS if run.custom_loss else _BLOWN_UP
        name = max(names, key=lambda name: abs(values[name]))
        return None if abs(values[name]) < limit else f"{name} has blown up to {values[name]:.3g}"

    def _way_back(self) -> tuple[int, dict[str, Any], str]:
        """How to recover from divergence: the step to return to, the config values to change, and advice to show."""
        run, now = self.run, keys.values_of(self.run.config)
        was_never_healthy = not (self.healthy_step() or run.protection.before_changes) and _is_suspect(self._previews())
        step, before = self._checkpoint_up_to(0 if was_never_healthy else run.protection.way_back)
        values = {key: old for key, (old, _) in changed_hyperparameters(before or now, now).items()}
        # A learning rate that was lowered, perhaps on this same advice, is not the cause. Leave it low.
        values = {key: old for key, old in values.items() if not (key in _RATES and old and old > (now[key] or old))}
        how = "with the values that it had"
        if not values:
            values = {key: now[key] / 2 for key in _RATES if now[key]}
            how = "with a lower train.lr (a higher train.r1_gamma, or train.precision float32, may help too)"
        where = f"go back to step {step}" if step else "start over"
        return step, values, f"To {where} {how}, run:\n  {run.command.going_back(run.config, step, values)}"

    def _checkpoint_up_to(self, step: int) -> tuple[int, dict[str, Any] | None]:
        """The step and config values of the newest readable checkpoint up to `step`, or else of the first after it.

        If the checkpoint store cannot be reached, this returns `step` itself, and works out its config values from the
        run's log of config changes.
        """
        checkpoints = self.run.dir.checkpoints
        with contextlib.suppress(StyleGANError):
            checkpoints.wait()
        try:
            present = checkpoints.steps()
        except StyleGANError:
            changes = [each for each in self.run.dir.record.events.of("change")[::-1] if each["step"] >= step]
            before = {key: values["before"] for change in changes for key, values in change["values"].items()}
            return step, keys.values_of(self.run.config) | before
        for each in sorted(present, key=lambda each: (each > step, abs(step - each))) if step else ():
            with contextlib.suppress(StyleGANError):
                if saved := checkpoints.peek(["config", "dataset", "step", "images_seen"], each):
                    return each, migrated_values(saved)
        return 0, None


def _is_suspect(previews: list[Event]) -> bool:
    """Whether the latest preview shows mode collapse, or an early sign of it.

    The early sign is that the spread, a measure of the samples' diversity, is both low and less than half that of an
    earlier preview.
    """
    spreads = [event["spread"] for event in previews if event.get("spread") is not None]
    is_falling = bool(spreads) and spreads[-1] < min(_LOW_SPREAD, max(spreads) / 2)
    return is_falling or bool(previews and Variety.of_event(previews[-1]).collapse)
