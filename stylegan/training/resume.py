"""Where a run's state comes from. Only host 0 reads the files.

The first of these that there is wins: the run's newest good checkpoint, `checkpoint.resume_from`, `init.source`, the
seed.
"""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from stylegan import parallel
from stylegan.checkpoint import HEADER_KEYS, Checkpointer
from stylegan.config import Config, keys
from stylegan.data import DatasetInfo
from stylegan.errors import BusyError, InputError
from stylegan.gan.config import StepConfig
from stylegan.gan.finetune import SOURCE_ENTRIES, with_weights_of
from stylegan.gan.initialization import initial_state, state_template
from stylegan.gan.state import State
from stylegan.interop import read_network
from stylegan.io.download import is_web_url, retrying, without_query
from stylegan.training import takeover

log = logging.getLogger(__name__)

_PROGRESS_ENTRIES = "step", "images_seen", "config", "dataset"
_OPTIONAL_ENTRIES = "evaluation", "custom_loss", "backbone_hash"
_NETWORKS = "state_G", "state_D", "params_ema_G", "params_source_G", "encoder"
# A checkpoint may be older than any of these fields of the state, or than a metric or a phase that they count.
_OTHER_FIELDS = [field.name for field in dataclasses.fields(State) if field.name not in (*_NETWORKS, "frozen_D")]
_INHERITED_META = "seconds", "seconds_saving", "interval", "date", "platform"
_GROWING_FIELDS = "statistics", "augment", "skipped_in_a_row"


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a checkpoint has come, and what it was trained with."""

    step: int
    images_seen: int
    config: dict[str, Any]  # by `section.key`, with the default for a key that is newer than the checkpoint
    dataset: DatasetInfo
    evaluation: dict[str, Any]
    custom_loss: str | None
    backbone_hash: str | None
    missing_fields: list[str]  # of the state

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> Self:
        config = saved_values(summary["config"])
        return cls(**{**summary, "config": config, "dataset": DatasetInfo.from_dict(summary["dataset"])})


@dataclasses.dataclass(frozen=True)
class ResumeSource:
    progress: Progress | None  # None for a new run
    architecture: dict[str, Any] | None  # of init.source, for a new run that fine-tunes
    imported: dict[str, Any] | None  # on host 0, all of checkpoint.resume_from, if the run continues from that
    weights: dict[str, Any] | None  # on host 0, those of init.source, if the run starts from them

    @classmethod
    def find(cls, config: Config, checkpoints: Checkpointer, go_back_to: int | None = None) -> Self:
        """`go_back_to` is the step of one of the run's own checkpoints, or 0 to pass them all over."""
        own = imported = weights = None
        if parallel.is_main_process():
            if go_back_to != 0:
                entries = *_PROGRESS_ENTRIES, *_OPTIONAL_ENTRIES, *_OTHER_FIELDS
                own = retrying(lambda: checkpoints.peek(entries, go_back_to))
            if not own and config.checkpoint.resume_from:
                imported = _read_whole_state(config.checkpoint.resume_from, config)
            elif not own and config.init.source:
                weights = read_network(config.init.source, only=[*SOURCE_ENTRIES, "step", "meta"])
        saved = own or imported
        summary, architecture = parallel.on_first_host(
            lambda: (saved and _summary(saved), weights and weights["architecture"])
        )
        return cls(summary and Progress.of(summary), architecture, imported, weights)

    def check_loss(self, custom_loss: str | None) -> None:
        """A checkpoint holds no code, so the program must bring its loss again."""
        if not self.progress or (before := self.progress.custom_loss) == custom_loss:
            return
        if custom_loss is None:
            raise InputError(
                f"The run was trained with {before}, a loss from Python. Pass it again, as stylegan.train(config, "
                "loss=...). To go on with train.loss instead, name this run in init.source of a new one."
            )
        log.warning("Changed the loss: %s in the checkpoint, %s now.", before or "train.loss", custom_loss)

    def check_backbone(self, step_config: StepConfig) -> None:
        if self.progress and self.progress.backbone_hash != step_config.backbone_hash:
            settings = step_config.feature_d
            raise InputError(
                f"The run's heads were trained on other weights than those of {settings.weights or settings.backbone}. "
                f"Put feature_d.weights back to {keys.shown(self.progress.config['feature_d.weights'])}, as that was "
                "then, or choose a new run_dir."
            )

    def new_state(self, config: Config, step_config: StepConfig) -> State:
        """The state at step 0, on the host. Where none of that is needed, it is a blank to restore into."""
        if not parallel.is_main_process() or (self.progress and not self.progress.missing_fields):
            blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state_template(step_config))
            return blank.replace(frozen_D=step_config.frozen_weights())
        state = initial_state(step_config, config.seed)
        if self.imported and takeover.has_taken(self.imported):
            return takeover.continued(self.imported, state)
        return with_weights_of(self.weights, config.init, state, step_config) if self.weights else state

    def restore(self, config: Config, checkpoints: Checkpointer, new: State) -> tuple[State, dict[str, Any]]:
        """The state that host 0 finds, replicated on every host, and on host 0 the `meta` that was saved with it."""
        state, meta = self._read(config, checkpoints, new) if parallel.is_main_process() else (None, {})
        state = state or parallel.replicate(new)
        p, p_before = config.augment.p, self.progress and self.progress.config["augment.p"]
        if p is not None and (p != p_before or config.augment.mode == "fixed"):
            state = state.replace(augment=state.augment | {"p": parallel.replicate(np.float32(p))})
        return parallel.from_first_host(state), meta

    def _read(self, config: Config, checkpoints: Checkpointer, new: State) -> tuple[State | None, dict[str, Any]]:
        if imported := self.imported:
            entries = {name: entry for name, entry in imported.items() if name not in HEADER_KEYS}
            if takeover.has_taken(imported):
                entries |= new.entries()
            # The run that it came from may go on, and keeps its id and its other checkpoints to itself.
            meta = {name: value for name, value in imported.get("meta", {}).items() if name in _INHERITED_META}
            meta["parent"] = _parent(config, "checkpoint.resume_from", imported)
            checkpoints.save(imported["step"], entries, meta=meta, required=True)
        missing = self.progress.missing_fields if self.progress else []
        template = {name: entry for name, entry in new.entries().items() if name not in (*missing, *_GROWING_FIELDS)}
        restored = checkpoints.restore(template=template)
        if (restored and restored.step) != (self.progress and self.progress.step):
            raise BusyError(f"Another trainer saved in {config.run_dir} while this one started. Run it again.")
        if restored is None:
            log.info("Starting a new run in %s.", config.run_dir)
            return None, {"parent": _parent(config, "init.source", self.weights)} if self.weights else {}
        log.info("Resuming from step %d: %s.", restored.step, restored.path)
        on_host = {name: getattr(new, name) for name in (*missing, "frozen_D")} | {"step": np.int32(restored.step)}
        for name in set(_GROWING_FIELDS) - set(missing):
            on_host[name] = _overlaid(getattr(new, name), parallel.unreplicate(restored.extras[name]))
        on_devices = {name: restored.extras[name] for name in template}
        return new.replace(**on_devices, **parallel.replicate(on_host)), restored.meta


def saved_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's config by `section.key`, with the default for a key that is newer than it."""
    defaults = {key: field.default for key, field in keys.KEYS.items() if not field.is_required()}
    defaults["data.legacy"] = True  # Only version 0.1.0 lacks it.
    return defaults | without_secrets(keys.flatten(config))


def without_secrets(values: keys.Values) -> dict[str, Any]:
    """A signed URL's query is a password. It has served by now, and logs, reports and checkpoints get shared."""
    return {key: without_query(value) if is_web_url(value) else value for key, value in values.items()}


def _parent(config: Config, key: str, network: Mapping[str, Any]) -> dict[str, Any]:
    """Where a run that begins from another's state or weights comes from."""
    step, run_id = network.get("step"), network.get("meta", {}).get("run_id")
    return {"key": key, "source": keys.values_of(config)[key], "step": step and int(step), "run_id": run_id}


def _summary(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Progress`, as JSON holds them."""
    return {name: saved[name] for name in _PROGRESS_ENTRIES} | {
        "images_seen": int(saved["images_seen"]),
        "evaluation": saved.get("evaluation", {}),
        "custom_loss": saved.get("custom_loss"),
        "backbone_hash": saved.get("backbone_hash"),
        "missing_fields": [name for name in _OTHER_FIELDS if name not in saved],
    }


def _overlaid(new: Any, saved: Any) -> Any:
    """A table or a vector in the shape of `new`, with the values of `saved` where that has them."""
    if isinstance(new, dict):
        return {name: saved.get(name, value) for name, value in new.items()}
    return np.concatenate([saved[: len(new)], new[len(saved) :]])


def _read_whole_state(location: str, config: Config) -> dict[str, Any]:
    entries = read_network(location)
    if takeover.is_foreign_run(entries):
        return takeover.described(entries, config, without_secrets(keys.values_of(config)))
    if not {*_PROGRESS_ENTRIES, "state_G", "state_D"} <= entries.keys():
        raise InputError(
            "checkpoint.resume_from names a network that does not hold a whole training state. "
            "To start a new run from its weights, name it in init.source."
        )
    return entries
