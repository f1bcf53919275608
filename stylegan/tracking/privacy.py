"""Redacting a config before it leaves the machine: secrets for a tracker, and also paths for a shareable page.

Both functions take a config as nested dicts, or one value of it. They look at values and not at keys, so a new key is
covered too.
"""

import re
from typing import Any

from stylegan.io.download import is_web_url, public_url
from stylegan.io.trees import map_leaves


def without_secrets(config: Any) -> Any:
    """A copy of the config with the login and the signature removed from every URL."""
    return map_leaves(lambda value: public_url(value) if is_web_url(value) else value, config)


def without_paths(config: Any) -> Any:
    """A copy of the config without secrets, and with every path and URL cut to its last part, as in `…/photos`."""
    return map_leaves(_last_name, without_secrets(config))


def _last_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    *folders, name = re.split(r"[/\\]", (value.partition("?")[0] if is_web_url(value) else value).rstrip("/\\"))
    return f"…/{name}" if folders else value
