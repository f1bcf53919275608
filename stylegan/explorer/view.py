"""The settings of one picture in the explorer, and the command line that generates the same picture."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from stylegan.inference.steering import Steering

DIRECTIONS = 8  # how many principal directions get a slider


@dataclasses.dataclass(frozen=True)
class View:
    """The settings of one picture, as the page's controls hold them.

    Every field is plain JSON, so that a view can be stored as a favourite. A number is None if its box is empty.
    """

    seed: Any = 0
    photo: str = ""  # The id of a projected photo, to draw in place of the seed.
    label: str = ""
    trunc: float | None = 1
    trunc_cutoff: int | None = None
    class_mean: bool = False
    mix_seed: Any = None
    mix_styles: Sequence[int] = ()
    edit_styles: Sequence[int] = ()
    direction: str = ""  # The id of a found direction.
    direction_amount: float | None = 0
    amounts: Sequence[float | None] = ()  # along each principal direction

    @classmethod
    def of_controls(cls, values: Sequence[Any]) -> "View":
        """Build a View from the controls' values: the fields in order, and then one value for each of `amounts`."""
        named = len(dataclasses.fields(cls)) - 1
        return cls(*values[:named], list(values[named:]))  # type: ignore[call-arg]

    def controls(self) -> list[Any]:
        """The value for each of the page's controls, in the order that `of_controls` takes."""
        *values, amounts = dataclasses.astuple(self)
        return [*values, *amounts]

    def steering(self, num_styles: int, direction_file: str | None) -> Steering:
        """Convert this view to a Steering.

        Settings that have no effect are left out, so that the equivalent command is short and `generate` accepts it.
        """
        is_mixed = self.mix_seed is not None and bool(self.mix_styles)
        moves: list[tuple[int | str, float | None]] = list(enumerate(self.amounts))
        moves += [(direction_file, self.direction_amount)] if direction_file else []
        of_seeds = truncation(self.label, self.trunc, self.trunc_cutoff, self.class_mean, num_styles)
        return dataclasses.replace(
            of_seeds if is_mixed or not self.photo else Steering(),
            mix_seed=self.mix_seed if is_mixed else None,
            mix_styles=sorted(self.mix_styles),
            edit=[(direction, amount) for direction, amount in moves if amount and self.edit_styles],
            edit_styles=sorted(self.edit_styles) if len(self.edit_styles) < num_styles else None,
        )


def truncation(label: str, trunc: float | None, cutoff: int | None, class_mean: bool, num_styles: int) -> Steering:
    """Build a Steering from the class and truncation controls alone. An empty control gives the default.

    These settings apply both to the grid of seeds and to the main picture.
    """
    return Steering(label or None, 1 if trunc is None else trunc, None if cutoff == num_styles else cutoff, class_mean)


def command(name: str, flags: Mapping[str, str | None]) -> str:
    """A command line, quoted for a POSIX shell. A flag whose value is None takes no value."""
    words = ["stylegan", name]
    for flag, value in flags.items():
        if value is not None and value.startswith("-"):
            words.append(f"--{flag}={value}")
        else:
            words += [f"--{flag}"] if value is None else [f"--{flag}", value]
    return shlex.join(words)
