"""Converting the `data` section that an earlier release stored with a run to today's keys."""

from collections.abc import Mapping
from typing import Any

from stylegan.config.data import NO_TABLE, format_range

RETIRED_KEYS = ("data.legacy",)
"""Keys that a run's stored config.yaml may hold, and that are passed over when it is given as a config."""


def migrated_data(section: Mapping[str, Any], dataset: Mapping[str, Any]) -> dict[str, Any]:
    """Update a stored `data` section to today's keys, so that the data is read as it was when the run began.

    Args:
        section: The `data` section of a checkpoint's config, from any release.
        dataset: The checkpoint's `dataset` entry.
    """
    values = {key: value for key, value in section.items() if f"data.{key}" not in RETIRED_KEYS}
    values = {"pixel_art": False, "clear_transparent": False} | values
    if "companions" in section or "path" not in section:
        return values
    # Before version 0.2, every file was one image, and MNIST's frame went round any grey array of 28 px.
    values |= {"companions": True, "all_pages": False, "pad_to_32": True}
    # 0 to 255 is also what 8-bit data reports, which needs no key.
    if not section.get("range") and (stored := dataset.get("range")) and tuple(stored) != (0, 255):
        values["range"] = format_range(*stored)
    is_first_release = section.get("legacy", True)  # It had no such key, and read no tables.
    if is_first_release and not section.get("label_table"):
        values["label_table"] = NO_TABLE
    return values
