"""What the controls say about one picture. It is plain JSON, so that the browser can keep it as a favourite."""

import dataclasses
import shlex
from collections.abc import Mapping
from typing import Any

from stylegan.inference.steering import Steering

DIRECTIONS = 8  # those that get a slider


@dataclasses.dataclass(frozen=True)
class View:
    seed: Any  # as it was typed
    photo: dict[str, Any] | None  # in place of the seed: its `name`, its styles `w`, and the `command` that found them
    label: str
    trunc: float
    trunc_cutoff: int
    class_mean: bool
    mix_seed: Any
    mix_styles: list[int]
    edit_styles: list[int]
    amounts: list[float]

    def steering(self, num_styles: int) -> Steering:
        """With nothing that has no effect, so that its flags are few and `generate` takes them."""
        is_mixed = self.mix_seed is not None and bool(self.mix_styles)
        edits = [(direction, amount) for direction, amount in enumerate(self.amounts) if amount and self.edit_styles]
        of_seeds = truncation(self.label, self.trunc, self.trunc_cutoff, self.class_mean, num_styles)
        return dataclasses.replace(
            of_seeds if is_mixed or not self.photo else Steering(),
            mix_seed=self.mix_seed if is_mixed else None,
            mix_styles=sorted(self.mix_styles),
            edit=edits,
            edit_styles=sorted(self.edit_styles) if len(self.edit_styles) < num_styles else None,
        )

    def commands(self, network: str, num_styles: int) -> list[str]:
        """Those that draw it."""
        source = {"projected-w": "out/projected_w.npz"} if self.photo else {"seeds": str(self.seed)}
        drawing = command("generate", {"network": network} | source | self.steering(num_styles).flags())
        return [self.photo["command"], drawing] if self.photo else [drawing]


def truncation(label: str, trunc: float, cutoff: int, class_mean: bool, num_styles: int) -> Steering:
    """The part of the steering that the seeds on offer share with the picture."""
    return Steering(label or None, trunc, None if cutoff == num_styles else cutoff, class_mean)


def command(name: str, flags: Mapping[str, str | None]) -> str:
    """As a shell takes it."""
    words = ["stylegan", name]
    for flag, value in flags.items():
        if value is not None and value.startswith("-"):
            words.append(f"--{flag}={value}")
        else:
            words += [f"--{flag}"] if value is None else [f"--{flag}", value]
    return shlex.join(words)
