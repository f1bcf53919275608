"""Telling a lone bad gradient from a run that has diverged."""

from stylegan import parallel
from stylegan.errors import StyleGANError
from stylegan.training.state import State

MOST_SKIPS_IN_A_ROW = 8


def skips_in_a_row(state: State) -> int:
    """The longest current run of skipped updates in any phase. Above 0, the weights are in doubt."""
    return int(parallel.unreplicate(state.skipped_in_a_row).max())


def check(state: State, step: int, tolerated: int = MOST_SKIPS_IN_A_ROW - 1) -> None:
    if (skips := skips_in_a_row(state)) > tolerated:
        raise StyleGANError(
            f"Training has diverged: by step {step}, {skips} updates in a row had gradients that were not finite. "
            "That state was not saved, so running again resumes from the newest checkpoint, if there is one. Try a "
            "lower train.lr, a higher train.r1_gamma, or train.precision float32."
        )
