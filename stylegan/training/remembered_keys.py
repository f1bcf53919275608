"""Remembering the retention keys, such as `checkpoint.keep`, from one launch of a run to the next.

These config keys decide which files rotation deletes. If they were forgotten, resuming without a flag that set one
could delete checkpoints.
"""

import logging
from collections.abc import Collection
from typing import Any

from stylegan import parallel
from stylegan.config import Config, keys
from stylegan.run_files import Identity
from stylegan.run_files.identity import RETENTION_KEYS

log = logging.getLogger(__name__)


def with_remembered_keys(config: Config, flags: Collection[str] | None, identity: Identity) -> Config:
    """Give each unset retention key, such as `checkpoint.keep`, the value that the run last used.

    Every host must call this.

    Args:
        flags: The keys that were given as flags, or None for a call from Python. Once a flag has set a key, a config
            file can raise it but not lower it, since the file's value would otherwise return whenever the flag is
            left off.
    """
    remembered, were_flags = parallel.on_first_host(lambda: [identity.retention, identity.retention_flags])
    given = _set_by(config)
    for key in remembered.keys() & set(RETENTION_KEYS):
        before, now = remembered[key], _value(config, key)
        is_from_a_file = flags is not None and key in were_flags and key not in flags
        is_raised = before is not None and now is not None and now > before
        if now != before and (key not in given or (is_from_a_file and not is_raised)):
            log.info("%s stays %s, as it was last set. Pass --%s to change it.", key, keys.shown(before), key)
            config = with_value(config, key, before)
    return config


def to_remember(config: Config, flags: Collection[str] | None, identity: Identity) -> dict[str, Any]:
    """The `Identity` fields to save: the values of the retention keys, and which of those keys were set by flags.

    The retention keys are those such as `checkpoint.keep`. `config` is the result of `with_remembered_keys`.
    """
    as_flags = [] if flags is None else [key for key in RETENTION_KEYS if key in (*flags, *identity.retention_flags)]
    return {"retention": {key: _value(config, key) for key in RETENTION_KEYS}, "retention_flags": as_flags}


def has_changed(config: Config, identity: Identity) -> bool:
    """Whether `config` sets a retention key, such as `checkpoint.keep`, to another value than the run remembers."""
    return any(identity.retention.get(key) != _value(config, key) for key in _set_by(config))


def with_value(config: Config, key: str, value: Any) -> Config:
    """`config` with one `section.key` replaced. The value is not validated."""
    section, name = key.split(".")
    return config.model_copy(update={section: getattr(config, section).model_copy(update={name: value})})


def _value(config: Config, key: str) -> Any:
    section, name = key.split(".")
    return getattr(getattr(config, section), name)


def _set_by(config: Config) -> list[str]:
    """The retention keys, such as `checkpoint.keep`, that `config` sets explicitly, even if to their defaults."""
    return [key for key in RETENTION_KEYS if key.split(".")[1] in getattr(config, key.split(".")[0]).model_fields_set]
