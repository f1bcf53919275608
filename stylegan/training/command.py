"""How a run was started, so that a message can say exactly what to run next."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stylegan.config import Config, keys
from stylegan.io.download import is_web_url, without_query


@dataclasses.dataclass(frozen=True)
class Command:
    """The words before the flags, and the flags by name. It has neither for a call of `stylegan.train`."""

    program: Sequence[str] = ()
    flags: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def going_back(self, config: Config, step: int, values: Mapping[str, Any]) -> str:
        """The same run from an earlier step, or with 0 from the beginning, and with other values for some keys."""
        if not self.program:
            loaded = f"stylegan.load_config({str(Path(config.run_dir, 'config.yaml'))!r}, {dict(values)!r})"
            return f"stylegan.train({loaded}, go_back_to={step})  # and any data, loss and callbacks as before"
        # The environment may have had a say in the two places.
        flags = {**self.flags, "run_dir": config.run_dir, "checkpoint.dir": config.checkpoint.dir}
        given = {name: text for name, text in flags.items() if text is not None}
        words = []
        for name, text in (given | {key: keys.shown(value) for key, value in values.items()}).items():
            words += [f"--{name}", without_query(text) if is_web_url(text) else text]
        return shlex.join([*self.program, *words, *(["--go-back-to", str(step)] if step else ["--start-over"])])
