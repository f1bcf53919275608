"""`stylegan-run.json`: which run a folder or a store holds, and what the run remembers from one start to the next."""

import contextlib
import functools
import json
import secrets
from pathlib import Path
from typing import Any, Self

import pydantic
import yaml

from stylegan.io.stores import Store
from stylegan.run_files import names

# They decide what rotation deletes, so a command that leaves one out keeps the value that was last set.
RETENTION_KEYS = (
    *("checkpoint.keep", "checkpoint.keep_period", "checkpoint.keep_minutes"),
    *("checkpoint.snapshots", "checkpoint.snapshot_gb", "log.previews"),
)
_HEALTHY_SPREAD = 0.2  # of a preview, in the events of an earlier release


class Diverged(pydantic.BaseModel, frozen=True):
    """The record of a run's divergence: when it was stopped, its last healthy step, the error and its settings."""

    step: int
    healthy_step: int  # States after this step may be ruined. 0 if none is known to be healthy.
    message: str  # the error that the user saw, with the command that goes back
    values: dict[str, Any] = {}  # the hyperparameters at the time


class Identity(pydantic.BaseModel, frozen=True):
    """The contents of `stylegan-run.json`: a run's id, and what the run remembers from one start to the next.

    The run's checkpoints hold the `id` too, with the description of its data and the network that it began from.
    """

    id: str = pydantic.Field(default_factory=lambda: secrets.token_hex(6))
    revision: int = 0  # Of the folder's copy and the store's, the one with the higher revision wins.
    data: str = ""  # the fingerprint of the images at the last start
    folders: list[str] = []  # where the run folder has been, with its latest path last
    has_saved: bool = False
    retention: dict[str, Any] = {}  # by RETENTION_KEYS
    retention_flags: list[str] = []  # those of them that a flag has set
    diverged: Diverged | None = None
    diverged_values: dict[str, Any] = {}  # hyperparameters that were given up after the run diverged with them
    # Digests of commands with --go-back-to or --start-over: the one that the run still follows, and all so far.
    current_request: list[str] = []
    past_requests: list[str] = []

    @classmethod
    def in_store(cls, store: Store) -> Self | None:
        return cls._parse(_read(store, names.IDENTITY)) or cls._from_events(
            _read(store, f"{names.RECORD}/{names.EVENTS}"), has_metrics=False
        )

    @classmethod
    def in_folder(cls, folder: Store) -> Self | None:
        """Read a run folder's identity, or return None if no run has started there.

        A folder of an earlier release has no `stylegan-run.json`, so its identity is rebuilt from its events and
        config.
        """
        if identity := cls._parse(_read(folder, names.IDENTITY)):
            return identity
        has_metrics = names.METRICS in folder.names()
        if not (identity := cls._from_events(_read(folder, names.EVENTS), has_metrics)):
            return None
        config = saved_config(folder)
        return identity.changed(folders=_folder_named_by(config), retention=retention_in(config))

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def updated_by(self, stored: "Identity | None") -> Self:
        """This identity, updated from `stored`, the checkpoint store's copy, unless that is older or another run's.

        The store's copy is newer if the run has since continued in another run folder.
        """
        if not stored or stored.id != self.id or stored.revision < max(self.revision, 1):
            return self
        return self.changed(**{**dict(stored), "folders": self.folders})

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"

    @classmethod
    def _parse(cls, content: bytes) -> Self | None:
        with contextlib.suppress(pydantic.ValidationError):
            return cls.model_validate_json(content)
        return None

    @classmethod
    def _from_events(cls, content: bytes, has_metrics: bool) -> Self | None:
        """Rebuild the identity of an earlier release's run from its events. The id is empty if no event has one."""
        run_id, logs_saves, has_saved, diverged = "", False, False, None
        healthy_steps: list[int] = []
        for line in content.splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                event = json.loads(line)
                kind, step = event["kind"], int(event["step"])
                if kind == "start":
                    run_id, logs_saves, diverged = event.get("run_id") or run_id, "format" in event, None
                    healthy_steps = [each for each in healthy_steps if each <= step]
                elif kind == "diversity" and event["spread"] >= _HEALTHY_SPREAD:
                    healthy_steps.append(step)
                elif kind == "warning" and event["topic"] == "divergence":
                    last = max((each for each in healthy_steps if each < step), default=0)
                    flag = f"--go-back-to {last}, or an earlier step that it has" if last else "--start-over"
                    message = f"{event['message']} Lower train.lr, and pass {flag}."
                    diverged = Diverged(step=step, healthy_step=last, message=message)
                has_saved |= kind == "save" or (kind == "start" and step > 0)
        if not (run_id or has_metrics):
            return None
        return cls(id=run_id, has_saved=has_saved or (has_metrics and not logs_saves), diverged=diverged)


def saved_config(folder: Store) -> dict[str, Any]:
    """The sections of a run folder's `config.yaml`. Empty if it has none that can be read."""
    return _parsed_config(_read(folder, names.CONFIG))


@functools.lru_cache(maxsize=4)  # Parsing is slow, and the report asks after every save.
def _parsed_config(content: bytes) -> dict[str, Any]:
    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
        if isinstance(config := yaml.safe_load(content), dict):
            return config
    return {}


def checkpoint_dir_in(config: dict[str, Any]) -> str | None:
    directory = _value(config, "checkpoint.dir")
    return directory if isinstance(directory, str) else None


def retention_in(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key in RETENTION_KEYS if (value := _value(config, key)) is not None}


def _value(config: dict[str, Any], key: str) -> Any:
    section, name = key.split(".")
    return config[section].get(name) if isinstance(config.get(section), dict) else None


def _folder_named_by(config: dict[str, Any]) -> list[str]:
    """The run folder's absolute path according to its saved config, as a list of one, or [] without `run_dir`.

    `run_dir` may be relative to an unknown working directory. But `checkpoint.dir` is saved as an absolute path, so if
    it lies inside the run folder, the folder's path is taken from it.
    """
    if not isinstance(run_dir := config.get("run_dir"), str):
        return []
    store, parts = Path(checkpoint_dir_in(config) or ""), Path(run_dir).parts
    around = [folder for folder in (store, *store.parents) if parts and folder.parts[-len(parts) :] == parts]
    return [str(around[0] if around else Path(run_dir).absolute())]


def _read(store: Store, name: str) -> bytes:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), store.open(name) as file:
        return file.read()
    return b""
