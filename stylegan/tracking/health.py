"""Warnings that a run may be going wrong, each with advice. The thresholds are rules of thumb, and stop nothing."""

import collections
import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Sequence

from stylegan.config import Config
from stylegan.config.metrics import ERROR, higher_is_better, is_score, score_of
from stylegan.tracking.events import Event
from stylegan.tracking.history import Row

WARM_UP_STEPS = 1000  # Until then, a healthy run can show any of these signs.
WINDOW_STEPS = 500
_FEWEST_ROWS = 10
LOGISTIC_AT_CHANCE = 2 * math.log(2)
_WON_SHARE = 0.1 / LOGISTIC_AT_CHANCE  # of the loss of a discriminator that guesses
_HIGH_P = 0.95
_LOW_DIVERSITY = 0.2
_STEPS_TO_DIVERSIFY = 5000
_WORSENINGS = 3
_WORSE_SHARE = 0.1
_QUIET_STEPS = 5000  # The least time between two warnings on one topic.
_AGAINST_COLLAPSE = "return to an earlier checkpoint with --go-back-to, and raise train.r1_gamma or lower train.lr"


@dataclasses.dataclass(frozen=True)
class Concern:
    topic: str
    message: str


class Health:
    """Checks a run's metrics, scores and previews. Each check returns the warnings that have not been given lately.

    Args:
        rows: The run's latest rows of metrics, from before this launch of the trainer.
        raised: For each topic, the step of its latest warning.
        loss_at_chance: The loss of a discriminator that only guesses.
    """

    def __init__(
        self, config: Config, rows: Iterable[Row], raised: dict[str, int], loss_at_chance: float = LOGISTIC_AT_CHANCE
    ) -> None:
        self._chance = loss_at_chance
        self._config, self._rows, self._raised = config, collections.deque(rows, maxlen=WINDOW_STEPS), raised

    def check_row(self, row: Row) -> list[Concern]:
        self._rows.append(row)
        while len(self._rows) > _FEWEST_ROWS and self._rows[0]["step"] <= row["step"] - WINDOW_STEPS:
            self._rows.popleft()
        return self._due(int(row["step"]), discriminator=self._discriminator_has_won(), p=self._p_stays_high())

    def check_scores(self, rows: Sequence[Row]) -> list[Concern]:
        """Return a warning if a score keeps getting worse. `rows` are all the run's evaluations, in order."""
        chosen = self._config.eval.best or self._config.eval.scores[0]
        names = [name for name in rows[-1] if is_score(name)]
        names = [name for name in names if not score_of(name).may_worsen or score_of(name).name == chosen]
        messages = (_worsening(name, [row for row in rows if name in row]) for name in names)
        return self._due(int(rows[-1]["step"]), score=next(filter(None, messages), None))

    def check_previews(self, previews: Sequence[Event]) -> list[Concern]:
        """Return warnings of similar samples or collapsed classes. `previews` are all `diversity` events, in order."""
        return self._due(previews[-1]["step"], diversity=_look_alike(previews), classes=_collapsed_classes(previews))

    def _discriminator_has_won(self) -> str | None:
        losses = self._recent("loss/D")
        # A loss that can fall below zero, such as Wasserstein's, has no level that means defeat.
        if not losses or not 0 <= (loss := statistics.median(losses)) < _WON_SHARE * self._chance:
            return None
        advice = "Raise" if self._config.augment.mode == "ada" else "Set augment.mode to ada, or raise"
        return (
            f"The discriminator has won: its loss has stayed near {loss:.2g}, where guessing gives "
            f"{self._chance:.3g}, so the generator has little to learn from. {advice} train.r1_gamma several times "
            "over. More images help too."
        )

    def _p_stays_high(self) -> str | None:
        values = self._recent("augment/p")
        if self._config.augment.mode != "ada" or not values or min(values) < _HIGH_P:
            return None
        return (
            f"The augmentation probability p has stayed near 1 (now {values[-1]:.2f}): the discriminator overfits "
            "even so, and turned or tinted pictures may leak into the samples. Add images, set data.mirror, raise "
            "train.r1_gamma, or fine-tune a trained network with init.source."
        )

    def _recent(self, name: str) -> list[float]:
        values = [row[name] for row in self._rows if name in row]
        return values if len(values) >= _FEWEST_ROWS else []

    def _due(self, step: int, **messages: str | None) -> list[Concern]:
        concerns = []
        for topic, message in messages.items():
            is_fresh = topic in self._raised and step - self._raised[topic] < max(_QUIET_STEPS, self._raised[topic] / 2)
            if message and step >= WARM_UP_STEPS and not is_fresh:
                self._raised[topic] = step
                concerns.append(Concern(topic, message))
        return concerns


def _worsening(name: str, rows: Sequence[Row]) -> str | None:
    sign = -1 if higher_is_better(name) else 1
    costs = [sign * row[name] for row in rows[-_WORSENINGS - 1 :]]
    is_steady = len(costs) > _WORSENINGS and all(before < after for before, after in itertools.pairwise(costs))
    noise = max(_WORSE_SHARE * abs(costs[0]), score_of(name).noise, 2 * rows[-1].get(name + ERROR, 0))
    if not is_steady or costs[-1] - costs[0] <= noise:
        return None
    best = min(rows, key=lambda row: sign * row[name])
    return (
        f"{name} has worsened {_WORSENINGS} times in a row, to {rows[-1][name]:.4g}. Its best was {best[name]:.4g}, at "
        f"step {best['step']:.0f}. The discriminator may be memorising the data. Stop and use the best checkpoint, or "
        "go on with more augmentation, a higher train.r1_gamma or a lower train.lr."
    )


def _look_alike(previews: Sequence[Event]) -> str | None:
    ratios = [each["ratio"] for each in previews if each["step"] >= WARM_UP_STEPS and each.get("ratio") is not None]
    if len(ratios) < 2 or max(ratios[-2:]) >= _LOW_DIVERSITY:
        return None
    has_fallen = max(ratios) >= 2 * _LOW_DIVERSITY
    if not has_fallen and previews[-1]["step"] < _STEPS_TO_DIVERSIFY:
        return None
    return (
        f"The samples look alike: each is only {ratios[-1]:.0%} as far from its nearest neighbour as the real images "
        f"are. The generator may be collapsing to a few pictures. If the previews agree, {_AGAINST_COLLAPSE}."
    )


def _collapsed_classes(previews: Sequence[Event]) -> str | None:
    """A warning that names the classes that were collapsed in both of the last two previews, or None.

    It is for a collapse of fewer than half the classes, since half or more stops the run.
    """
    before = previews[-2].get("collapsed_classes", ()) if len(previews) > 1 else ()
    if not (names := [name for name in previews[-1].get("collapsed_classes", ()) if name in before]):
        return None
    return f"The samples of {', '.join(names)} have collapsed. To undo that, {_AGAINST_COLLAPSE}."
