"""Where a run's state comes from. Only host 0 reads the files.

It comes from the first of these that exists: the run's newest good checkpoint, `checkpoint.resume_from`,
`init.source`, and new weights drawn from the seed.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
import xxhash

from stylegan import parallel
from stylegan.checkpoint import HEADER_KEYS, BaseCheckpointer
from stylegan.config import Config, keys
from stylegan.config.migration import with_recipe_numbers
from stylegan.config.stored_data import migrated_data
from stylegan.data import DatasetInfo
from stylegan.errors import BusyError, InputError
from stylegan.gan.config import StepConfig
from stylegan.gan.initialization import initial_state, state_template
from stylegan.gan.recipes.fast import heads
from stylegan.gan.state import State
from stylegan.interop import read_network
from stylegan.io.download import is_web_url, public_url, retrying
from stylegan.training import takeover
from stylegan.training.fine_tuning import SOURCE_ENTRIES, with_weights_of

log = logging.getLogger(__name__)

ORIGIN_ENTRIES = "params_ema_G", "step", "meta"  # what `origin_of` needs
_PROGRESS_ENTRIES = "step", "images_seen", "config", "dataset"
_OPTIONAL_ENTRIES = "evaluation", "custom_loss", "backbone_hash"
_NETWORKS = "state_G", "state_D", "params_ema_G", "extra", "frozen_D"
# A checkpoint may be older than any of these fields of the state, or than a metric or a phase that they count.
_OTHER_FIELDS = [field.name for field in dataclasses.fields(State) if field.name not in _NETWORKS]
_INHERITED_META = "seconds", "seconds_saving", "interval", "date", "platform"
_GROWING_FIELDS = "statistics", "augment", "skipped_in_a_row", "loss_scale_exponents"


@dataclasses.dataclass(frozen=True)
class Progress:
    """A summary of a checkpoint: its step and image count, and the config and data that it was trained with."""

    step: int
    images_seen: int
    config: dict[str, Any]  # by `section.key`, with the default for a key that is newer than the checkpoint
    dataset: DatasetInfo
    evaluation: dict[str, Any]
    custom_loss: str | None
    backbone_hash: str | None
    missing_fields: list[str]  # of the state
    parent: dict[str, Any] | None  # the run or network that it began from
    unhealthy: str | None  # why the state had blown up or collapsed, if it had

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> Self:
        config = migrated_values(summary)
        return cls(**{**summary, "config": config, "dataset": DatasetInfo.from_dict(summary["dataset"])})


@dataclasses.dataclass(frozen=True)
class ResumeSource:
    progress: Progress | None  # None for a new run
    architecture: dict[str, Any] | None  # of init.source, for a new run that fine-tunes
    imported: dict[str, Any] | None  # on host 0, all of checkpoint.resume_from, if the run continues from that
    weights: dict[str, Any] | None  # on host 0, those of init.source, if the run starts from them
    is_imported: bool = False  # whether `progress` is that of checkpoint.resume_from
    heads_width: int | None = None  # of init.source's feature discriminator, if it has one

    @classmethod
    def find(cls, config: Config, checkpoints: BaseCheckpointer, go_back_to: int | None = None) -> Self:
        """Find and read what the run starts from: its own checkpoint, `checkpoint.resume_from` or `init.source`.

        `go_back_to` picks one of the run's checkpoints, or with 0 ignores them all.
        """
        own = imported = weights = None
        if parallel.is_main_process():
            if go_back_to != 0:
                entries = *_PROGRESS_ENTRIES, *_OPTIONAL_ENTRIES, *_OTHER_FIELDS, "meta"
                own = retrying(lambda: checkpoints.peek(entries, go_back_to))
            if not own and config.checkpoint.resume_from:
                imported = _read_whole_state(config.checkpoint.resume_from, config)
            elif not own and config.init.source:
                weights = read_network(config.init.source, only=[*SOURCE_ENTRIES, *ORIGIN_ENTRIES])
        saved = own or imported
        shapes = (weights["architecture"], heads.width_in(weights)) if weights else (None, None)
        summary, architecture, heads_width, is_imported = parallel.on_first_host(
            lambda: (saved and _summary(saved), *shapes, imported is not None)
        )
        return cls(summary and Progress.of(summary), architecture, imported, weights, is_imported, heads_width)

    def check_loss(self, custom_loss: str | None) -> None:
        """Refuse to resume a run that had a custom loss, unless a custom loss is passed again.

        A checkpoint stores only the loss's name, so the loss cannot be restored from it.
        """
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

    def new_state(self, config: Config, step_config: StepConfig, classes: Sequence[str] = ()) -> State:
        """Build the initial state, on the host. It holds only zeros if a restore will replace all of it."""
        if not parallel.is_main_process() or (self.progress and not self.progress.missing_fields):
            blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state_template(step_config))
            return blank.replace(frozen_D=step_config.frozen_weights())
        state = initial_state(step_config, config.seed)
        if self.imported and takeover.has_taken(self.imported):
            return takeover.continued(self.imported, state)
        return with_weights_of(self.weights, config.init, state, step_config, classes) if self.weights else state

    def restore(
        self, config: Config, checkpoints: BaseCheckpointer, new: State, run_id: str
    ) -> tuple[State, dict[str, Any]]:
        """Read the state on host 0, and replicate it on every host. Host 0 also gets the checkpoint's `meta`."""
        state, meta = self._read(config, checkpoints, new, run_id) if parallel.is_main_process() else (None, {})
        state = state or parallel.replicate(new)
        p, p_before = config.augment.p, self.progress and self.progress.config["augment.p"]
        if p is not None and (p != p_before or config.augment.mode == "fixed"):
            state = state.replace(augment=state.augment | {"p": parallel.replicate(np.float32(p))})
        return parallel.from_first_host(state), meta

    def _read(
        self, config: Config, checkpoints: BaseCheckpointer, new: State, run_id: str
    ) -> tuple[State | None, dict[str, Any]]:
        if imported := self.imported:
            entries = {name: entry for name, entry in imported.items() if name not in HEADER_KEYS}
            if takeover.has_taken(imported):
                entries |= new.entries()
            # The run that it came from may go on, and keeps its id and its other checkpoints to itself.
            meta = {name: value for name, value in imported.get("meta", {}).items() if name in _INHERITED_META}
            meta |= {"run_id": run_id, "parent": _parent(config, "checkpoint.resume_from", imported)}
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
        return new.with_entries(on_devices | parallel.replicate(on_host)), restored.meta


def migrated_values(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's config, converted to the current keys so that a run of any release continues as it was trained.

    A key that is newer than the checkpoint gets its default, unless a migration gives it a value.
    """
    config = {**checkpoint["config"], "data": migrated_data(checkpoint["config"]["data"], checkpoint["dataset"])}
    values = with_recipe_numbers(keys.flatten(config), checkpoint["step"], int(checkpoint["images_seen"]))
    defaults = {key: field.default for key, field in keys.KEYS.items() if not field.is_required()}
    return defaults | without_secrets(values)


def without_secrets(values: keys.Values) -> dict[str, Any]:
    """`values` without the password or signature of any URL, since logs, reports and checkpoints get shared."""
    return {key: public_url(value) if is_web_url(value) else value for key, value in values.items()}


def origin_of(network: Mapping[str, Any]) -> dict[str, Any]:
    """Identify a network regardless of its file name: by its run id and step, if any, and a hash of its generator."""
    step, run_id = network.get("step"), network.get("meta", {}).get("run_id")
    digest = xxhash.xxh3_64()
    for leaf in jax.tree.leaves(network["params_ema_G"]):
        digest.update(np.asarray(leaf, np.float32).tobytes())
    return {"step": step and int(step), "run_id": run_id, "weights": digest.hexdigest()}


def _parent(config: Config, key: str, network: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the network that a run starts from: the config key that names it, that key's value, and its origin."""
    return {"key": key, "source": keys.values_of(config)[key], **origin_of(network)}


def _summary(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Extract the fields of `Progress` from a checkpoint's entries, as JSON values that can be sent to other hosts."""
    return {name: saved[name] for name in _PROGRESS_ENTRIES} | {
        "images_seen": int(saved["images_seen"]),
        "evaluation": saved.get("evaluation", {}),
        "custom_loss": saved.get("custom_loss"),
        "backbone_hash": saved.get("backbone_hash"),
        "missing_fields": [name for name in _OTHER_FIELDS if name not in saved],
        "parent": saved.get("meta", {}).get("parent"),
        "unhealthy": saved.get("meta", {}).get("unhealthy"),
    }


def _overlaid(new: Any, saved: Any) -> Any:
    """A copy of the dict or vector `new`, with values taken from `saved` at each key or index that both have."""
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
