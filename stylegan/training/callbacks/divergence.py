"""Telling a passing spike from a run that has blown up, and showing the way back."""

import contextlib
import logging
from pathlib import Path
from typing import Any

import numpy as np

from stylegan import parallel
from stylegan.config import keys
from stylegan.errors import StyleGANError
from stylegan.tracking.health import WARM_UP_STEPS
from stylegan.training.callbacks import Callback
from stylegan.training.callbacks.log import Log
from stylegan.training.resolved_config import changed_hyperparameters
from stylegan.training.resume import saved_values
from stylegan.training.run import Run

log = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 8
MOST_WILD_STEPS = 8
_WILD = 1e3  # for a loss or a mean logit. docs/going-back.md gives those of healthy runs.
_WILD_FOR_ANY_LOSS = 1e6  # One from Python, such as Wasserstein's, has a scale of its own.
_STEPS_BETWEEN_LOOKS = 10  # Each waits for the devices.
_STEPS_TO_CALM_DOWN = 16
_RATES = "train.lr", "train.lr_d"
_COLLAPSED, _VARIED, _SUSPECT = 0.02, 0.1, 0.2  # for the spread of a preview


class Divergence(Callback):
    def __init__(self, run: Run, logger: Log) -> None:
        self.run, self._logger = run, logger
        self._wild_steps: list[int] = []  # of the present spell
        self._samples_are_suspect = self._has_warned = False
        self.ends_ruined: str | None = None  # why, if the last step looks so and no later one can clear it

    def on_start(self, step: int) -> None:
        self._skipped: float = int(parallel.unreplicate(self.run.state.skipped_updates))
        self._samples_are_suspect = _is_suspect(self._spreads())

    def on_step(self, step: int) -> None:
        if self._wild_steps or step % _STEPS_BETWEEN_LOOKS == 0:
            self.check()

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        self.check()
        if (skipped := metrics["skipped_updates"]) > self._skipped:
            log.warning("By step %d, %d update(s) were skipped for gradients that were not finite.", step, skipped)
        self._skipped = skipped

    def on_preview(self, step: int, images: np.ndarray, path: Path) -> None:
        self.check()
        ratios, protection = self._spreads(), self.run.protection
        self._samples_are_suspect = _is_suspect(ratios)
        if self._samples_are_suspect:
            protection.last_trouble = step
            if ratios[-1] < _COLLAPSED and (max(ratios) >= _VARIED or step >= WARM_UP_STEPS):
                cause = f"the samples have collapsed, to {ratios[-1]:.1%} of the real images' spread"
                if len(ratios) > 1 and ratios[-2] < _COLLAPSED:
                    self.give_up(cause)
                elif step == self.run.last_step:
                    self.ends_ruined = cause
        elif not self.is_troubled:
            protection.all_is_well(step)

    @property
    def is_troubled(self) -> bool:
        """Whether there has been any sign of trouble at the last look, on host 0."""
        return self._samples_are_suspect or self.run.protection.last_trouble == self.run.step

    def in_doubt(self) -> bool:
        """Whether this state may be the beginning of a blow-up. All hosts give the same answer."""
        if not self.run.config.train.stop_on_divergence:
            return 0 < self._skips() < MOST_SKIPS_IN_A_ROW
        return bool(self._skips() or self._wild_metric())

    @parallel.first_host_only
    def check(self) -> None:
        run, skips, wild = self.run, self._skips(), self._wild_metric()
        if skips or wild:
            run.protection.last_trouble = run.step
        if skips >= MOST_SKIPS_IN_A_ROW:
            self.give_up(f"{skips} updates in a row had gradients that were not finite")
        if wild and run.step not in self._wild_steps[-1:]:
            self._wild_steps = [*self._wild_steps[-MOST_WILD_STEPS:], run.step]
        elif self._wild_steps and run.step - self._wild_steps[-1] >= _STEPS_TO_CALM_DOWN:
            self._wild_steps = []
        if wild and len(self._wild_steps) >= MOST_WILD_STEPS:
            self.give_up(wild)
        elif wild and run.step == run.last_step:
            self.ends_ruined = wild

    def _skips(self) -> int:
        return int(parallel.unreplicate(self.run.state.skipped_in_a_row).max())

    def _wild_metric(self) -> str | None:
        run, names = self.run, ["loss/G", "loss/D", "logits/real", "logits/fake"]
        if run.config.train.loss == "relativistic" and not run.custom_loss:
            names = names[:2]  # Only the gap between its logits matters, and the losses show that.
        values = parallel.unreplicate({name: run.state.statistics[name] for name in names})
        name = max(names, key=lambda name: abs(values[name]))
        is_tame = abs(values[name]) < (_WILD_FOR_ANY_LOSS if run.custom_loss else _WILD)
        return None if is_tame else f"{name} has blown up to {values[name]:.3g}"

    def _spreads(self) -> list[float]:
        return [event["spread"] for event in self.run.dir.record.events.of("diversity") if "spread" in event]

    def give_up(self, cause: str, saved_as: str | None = None) -> None:
        run = self.run
        message = f"Training has diverged: by step {run.step}, {cause}."
        if run.config.train.stop_on_divergence:
            self._logger.note("divergence", message)
            raise StyleGANError(
                f"{message} That state {f'is only in {saved_as}' if saved_as else 'was not saved'}. If this is as you "
                f"intend, set train.stop_on_divergence to false. {self._way_back()}"
            )
        if not self._has_warned:
            self._logger.note("divergence", message)
            log.warning("%s It goes on, since train.stop_on_divergence is false. %s", message, self._way_back())
        self._has_warned = True

    def _way_back(self) -> str:
        run, now = self.run, keys.values_of(self.run.config)
        step, before = self._checkpoint_up_to(run.protection.way_back)
        values = {key: old for key, (old, _) in changed_hyperparameters(before or now, now).items()}
        # A rate that has been lowered, as on this very advice, is not what went wrong.
        values = {key: old for key, old in values.items() if not (key in _RATES and old and old > (now[key] or old))}
        how = "with the values that it had"
        if not values:
            values = {key: now[key] / 2 for key in _RATES if now[key]}
            how = "with a lower train.lr (a higher train.r1_gamma, or train.precision float32, may help too)"
        where = f"go back to step {step}" if step else "start over"
        return f"To {where} {how}, run this once:\n  {run.command.going_back(run.config, step, values)}"

    def _checkpoint_up_to(self, step: int) -> tuple[int, dict[str, Any] | None]:
        """The newest whole one and its config. If the store cannot say, the events have to."""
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
                if saved := checkpoints.peek(["config"], each):
                    return each, saved_values(saved["config"])
        return 0, None


def _is_suspect(ratios: list[float]) -> bool:
    """Whether the last preview is far less varied than the data, and than an earlier one or than any picture can be."""
    return bool(ratios) and (ratios[-1] < _COLLAPSED or ratios[-1] < min(_SUSPECT, max(ratios) / 2))
