"""Telling a lone bad gradient from a run that has diverged."""

from stylegan import parallel
from stylegan.errors import StyleGANError
from stylegan.gan.phases import DISCRIMINATOR, GENERATOR
from stylegan.gan.state import State

MOST_SKIPS_IN_A_ROW = 8


def in_doubt(state: State) -> bool:
    """Whether a main update of the last step was skipped. If the weights are past saving, both always are."""
    skips = parallel.unreplicate(state.skipped_in_a_row)
    return bool(skips[GENERATOR.id] or skips[DISCRIMINATOR.id])


def check(state: State, step: int) -> None:
    if (skips := parallel.unreplicate(state.skipped_in_a_row).max()) >= MOST_SKIPS_IN_A_ROW:
        raise StyleGANError(
            f"Training has diverged: by step {step}, {skips} updates in a row had gradients that were not finite. "
            "That state was not saved. Try a lower train.lr, a higher train.r1_gamma, or train.precision float32. If "
            "the newest checkpoint diverges at once, pass --go-back-to with an earlier step from `stylegan inspect`."
        )
