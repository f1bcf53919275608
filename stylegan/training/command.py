"""How a run was started, so that a message can say exactly what to run next."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stylegan.config import Config, keys
from stylegan.config.loading import load_config
from stylegan.io.download import is_web_url, public_url
from stylegan.run_files import RunFiles


@dataclasses.dataclass(frozen=True)
class Command:
    """A command line: the `program`, such as `python train.py`, and its flags. Both are empty for a Python call."""

    program: Sequence[str] = ()
    flags: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def going_back(self, config: Config, step: int, values: Mapping[str, Any]) -> str:
        """The command that rewinds this run to `step`, or with 0 starts it over. `values` overrides config keys."""
        if not self.program:
            loaded = f"stylegan.load_config({str(RunFiles(Path(config.run_dir)).config)!r}, {dict(values)!r})"
            return f"stylegan.train({loaded}, go_back_to={step})  # and any data, loss and callbacks as before"
        return self._in_a_shell(config, values, ["--go-back-to", str(step)] if step else ["--start-over"])

    def fine_tuning(self, config: Config, source: str) -> str:
        """The command that fine-tunes `source` with the same settings, in a new run folder and checkpoint store."""
        values: dict[str, Any] = {"run_dir": f"{Path(config.run_dir).resolve()}-tuned", "init.source": source}
        if directory := config.checkpoint.dir:
            is_inside = Path(directory).absolute().is_relative_to(Path(config.run_dir).absolute())
            values["checkpoint.dir"] = None if is_inside else f"{directory.rstrip('/')}-tuned"
        if config.checkpoint.resume_from:
            values["checkpoint.resume_from"] = None
        if self.program:
            return self._in_a_shell(config, values, [])
        plain = keys.values_of(load_config("auto", {"run_dir": config.run_dir}))
        given = {key: value for key, value in keys.values_of(config).items() if value != plain[key]}
        changed = {key: public_url(value) if is_web_url(value) else value for key, value in (given | values).items()}
        return f"stylegan.train(stylegan.load_config('auto', {changed!r}))  # and any data, loss and callbacks as now"

    def _in_a_shell(self, config: Config, values: Mapping[str, Any], last_words: list[str]) -> str:
        # The two places are spelt out, since environment variables may have been part of them.
        places = {"run_dir": config.run_dir, "checkpoint.dir": config.checkpoint.dir}
        given = {**self.flags, **{name: text for name, text in places.items() if text is not None}}
        words = []
        for name, text in (given | {key: keys.shown(value) for key, value in values.items()}).items():
            words += [f"--{name}", public_url(text) if is_web_url(text) else text]
        return shlex.join([*self.program, *words, *last_words])
