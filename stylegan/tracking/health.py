"""Signs that a run is going wrong, in plain words. The thresholds are rules of thumb, set to stay quiet in doubt."""

import collections
import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from stylegan.config import Config
from stylegan.tracking.history import SCORES, Row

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
_NOISE = {"fid": 0.5, "kid": 0.002, "precision": 0.03, "recall": 0.03}
_QUIET_STEPS = 5000


@dataclasses.dataclass(frozen=True)
class Concern:
    topic: str
    message: str


class Health:
    """Each check returns a concern, unless all is well or its topic was raised not long ago.

    Args:
        rows: The run's latest rows, from before this start.
        raised: The step at which each topic was last raised.
        loss_at_chance: That of a discriminator that guesses.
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
        """`rows` are all the run's evaluations, in order."""
        chosen = self._config.eval.best or self._config.eval.scores[0]
        # Precision often falls in a healthy run while recall rises, so it counts only as the chosen score.
        names = [name for name in rows[-1] if name.startswith(SCORES)]
        names = [name for name in names if chosen == "precision" or not name.startswith("precision/")]
        messages = (_worsening(name, [row for row in rows if name in row]) for name in names)
        return self._due(int(rows[-1]["step"]), score=next(filter(None, messages), None))

    def check_diversity(self, ratios: dict[int, float]) -> list[Concern]:
        """`ratios` are the `diversity` of all the run's previews, by step."""
        settled = [ratio for step, ratio in sorted(ratios.items()) if step >= WARM_UP_STEPS]
        if len(settled) < 2 or max(settled[-2:]) >= _LOW_DIVERSITY:
            return []
        has_fallen = max(settled) >= 2 * _LOW_DIVERSITY
        if not has_fallen and max(ratios) < _STEPS_TO_DIVERSIFY:
            return []
        message = (
            f"The samples look alike: each is only {settled[-1]:.0%} as far from its nearest neighbour as the real "
            "images are. The generator may be collapsing to a few pictures. If the previews agree, return to an "
            "earlier checkpoint with --go-back-to, and raise train.r1_gamma or lower train.lr."
        )
        return self._due(max(ratios), diversity=message)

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


def higher_is_better(score: str) -> bool:
    return score.startswith(("precision/", "recall/"))


def _worsening(name: str, rows: Sequence[Row]) -> str | None:
    sign = -1 if higher_is_better(name) else 1
    costs = [sign * row[name] for row in rows[-_WORSENINGS - 1 :]]
    is_steady = len(costs) > _WORSENINGS and all(before < after for before, after in itertools.pairwise(costs))
    if not is_steady or costs[-1] - costs[0] <= max(_WORSE_SHARE * abs(costs[0]), _NOISE[name.split("/")[0]]):
        return None
    best = min(rows, key=lambda row: sign * row[name])
    return (
        f"{name} has worsened {_WORSENINGS} times in a row, to {rows[-1][name]:.4g}. Its best was {best[name]:.4g}, at "
        f"step {best['step']:.0f}. The discriminator may be memorising the data. Stop and use the best checkpoint, or "
        "go on with more augmentation, a higher train.r1_gamma or a lower train.lr."
    )


def diversity(fakes: np.ndarray, reals: np.ndarray) -> float | None:
    """How far a fake is from the nearest other fake, as a share of the same among reals. Both are uint8 [N, H, W, C].

    Nearest neighbours show a collapse to one picture a class, which the mean over all pairs would hide.
    None where there are too few different images to tell.
    """
    distinct_reals = np.unique(_coarse(reals), axis=0)  # A grid repeats the images of a small data set.
    if len(fakes) < 2 or len(distinct_reals) < 2:
        return None
    return _typical_gap(_coarse(fakes)) / _typical_gap(distinct_reals)


def spread(fakes: np.ndarray, reals: np.ndarray) -> float:
    """How far the fakes are from their mean, as a share of the same among reals.

    Unlike `diversity`, it stays near 1 for a generator that has learnt the few images of a small data set by heart.
    """
    of_fakes, of_reals = (np.sqrt(_coarse(pixels).var(axis=0).sum()) for pixels in (fakes, reals))
    return float(of_fakes / of_reals)


def _coarse(pixels: np.ndarray) -> np.ndarray:
    """[N, features]: means of 8 × 8 regions, so that the generator's pixel noise does not pass for variety."""
    pixels = pixels[:, :: max(pixels.shape[1] // 64, 1), :: max(pixels.shape[2] // 64, 1)].astype(np.float32)
    for axis in (1, 2):
        regions = np.array_split(pixels, min(8, pixels.shape[axis]), axis)
        pixels = np.stack([region.mean(axis) for region in regions], axis)
    return pixels.reshape(len(pixels), -1)


def _typical_gap(points: np.ndarray) -> float:
    return float(np.median([np.partition(np.linalg.norm(points - point, axis=1), 1)[1] for point in points]))
