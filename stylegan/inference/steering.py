"""Applying truncation, style mixing and edits to seeds or projected styles, for the commands and the explorer."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import numpy as np

from stylegan.inference import arguments
from stylegan.inference.arguments import NoiseMode
from stylegan.inference.device_weights import slices
from stylegan.inference.generator import TrainedGenerator, model_of
from stylegan.inference.mixing import mixed
from stylegan.locations import expand_home


@dataclasses.dataclass(frozen=True)
class Steering:
    """The settings that turn a seed into styles: class and truncation, then style mixing, then edits.

    Each field is a flag of `stylegan generate`.
    """

    label: str | None = None
    trunc: float = 1
    trunc_cutoff: int | None = None
    class_mean: bool = False
    mix_seed: int | None = None
    mix_styles: Sequence[int] | None = None
    edit: Sequence[tuple[int | str, float]] = ()  # the number of a principal direction, or a file, with its amount
    edit_styles: Sequence[int] | None = None

    def of_seeds(self, generator: TrainedGenerator, seeds: Sequence[int]) -> np.ndarray:
        """The seeds' styles [N, styles, w_dim], truncated, mixed and edited."""
        return self.of_styles(generator, self._truncated(generator, seeds))

    def of_styles(self, generator: TrainedGenerator, w: np.ndarray) -> np.ndarray:
        """Apply the style mixing and the edits to the styles `w`. The class and truncation affect only `mix_seed`."""
        w = arguments.checked_w(w, generator.num_styles, generator.w_dim)
        if self.mix_seed is not None:
            w = mixed(w, self._truncated(generator, [self.mix_seed]), self.mix_styles)
        for direction, amount in self.edit:
            w = generator.edit(w, direction, amount, styles=self.edit_styles)
        return w

    def batches(self, generator: TrainedGenerator, seeds: Sequence[int], noise_mode: NoiseMode) -> Iterator[np.ndarray]:
        """The seeds' images, a few at a time. A bad setting raises here, before the first image is made."""
        model, numbers = model_of(generator), arguments.checked_seeds(seeds)
        self.of_seeds(generator, seeds[:1])
        return (
            batch
            for rows in slices(len(seeds), model.sampler.mapping_batch)
            for batch in model.synthesise(self.of_seeds(generator, seeds[rows]), noise_mode, numbers[rows])
        )

    def flags(self) -> dict[str, str | None]:
        """These settings as flags of `generate`, leaving out defaults. A flag that takes no value maps to None."""
        flags: dict[str, str | None] = {} if self.label is None else {"class": self.label}
        if self.trunc != 1:
            flags["trunc"] = str(self.trunc)
            flags |= {} if self.trunc_cutoff is None else {"trunc-cutoff": str(self.trunc_cutoff)}
            flags |= {"class-mean": None} if self.class_mean else {}
        if self.mix_seed is not None:
            flags["mix-seed"] = str(self.mix_seed)
            flags |= {} if self.mix_styles is None else {"mix-styles": format_ranges(self.mix_styles)}
        if self.edit:
            flags["edit"] = ",".join(f"{direction}:{amount}" for direction, amount in self.edit)
            flags |= {} if self.edit_styles is None else {"edit-styles": format_ranges(self.edit_styles)}
        return flags

    def class_of(self, generator: TrainedGenerator, seed: int) -> int | None:
        """The index of a seed's class. None if the generator is unconditional, or the seed's label is not one-hot."""
        if not generator.label_dim:
            return None
        if self.label is None:
            (vector,) = model_of(generator).default_labels(np.array([seed]))
        else:
            (vector,) = model_of(generator).labels(self.label, 1)
        return int(vector.argmax()) if np.count_nonzero(vector) == 1 and vector.max() == 1 else None

    def record(
        self, generator: TrainedGenerator, network: str, seeds: Sequence[int] = (), noise_mode: NoiseMode = "const"
    ) -> dict[str, str]:
        """The PNG text chunks that record how the images of these seeds were made.

        Paths and URLs are cut to their last part, because pictures get shared.
        """
        record = {"network": bare_name(network)}
        edit = [(each if isinstance(each, int) else bare_name(each), amount) for each, amount in self.edit]
        flags = dataclasses.replace(self, edit=edit).flags()
        record |= {} if generator.step is None else {"step": str(generator.step)}
        record |= {"seed": format_ranges(seeds), "trunc": "1"} if seeds else {}
        record |= {name: "true" if value is None else value for name, value in flags.items()}
        record |= {} if noise_mode == "const" else {"noise-mode": noise_mode}
        if len(seeds) == 1 and (number := self.class_of(generator, seeds[0])) is not None:
            record["class"] = class_flag(generator, number)
        return record

    def caption(self, generator: TrainedGenerator, seed: int, *, only_ascii: bool = False) -> str:
        """A caption for a seed's image: the seed and any class, as in `85 sneaker`."""
        if (number := self.class_of(generator, seed)) is None:
            return str(seed)
        name = class_flag(generator, number)
        if only_ascii and not (name.isascii() and name.isprintable()):
            name = str(number)
        return f"{seed} class {name}" if name.isdecimal() else f"{seed} {name}"

    def _truncated(self, generator: TrainedGenerator, seeds: Sequence[int]) -> np.ndarray:
        return generator.w(
            seeds, trunc=self.trunc, trunc_cutoff=self.trunc_cutoff, label=self.label, class_mean=self.class_mean
        )


def bare_name(source: str) -> str:
    """The last part of a path or a URL, without its folders, host, password or query."""
    if "://" in source:
        url = urlsplit(source)
        return PurePosixPath(url.path).name or url.netloc.rpartition("@")[2]
    return Path(os.path.abspath(expand_home(source))).name  # noqa: PTH100 (`resolve` would follow a link.)


def class_flag(generator: TrainedGenerator, number: int) -> str:
    """The `--class` value that selects class `number`: its name, or its number if an earlier class shares the name."""
    names = generator.class_names
    return names[number] if names and names.index(names[number]) == number else str(number)


def format_ranges(numbers: Sequence[int]) -> str:
    """Format numbers as comma-separated ranges for a command-line flag, as in `0-63,85`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
