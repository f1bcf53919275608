"""What a network or a folder of checkpoints holds, as plain data for `stylegan inspect`."""

from typing import Any

from stylegan.checkpoint import HEADER_KEYS, explaining_read_errors, summarize_folder
from stylegan.interop.network import Network
from stylegan.interop.sources import is_generator_folder, is_orbax_export, use_network
from stylegan.io import trees
from stylegan.io.download import public_url
from stylegan.io.trees import Selection

DESCRIPTIONS = ("architecture", "dataset", "config", "meta")


def summarize(source: str, *, verify: bool) -> dict[str, Any]:
    """Describe `source` for `stylegan inspect`: a folder's list of `checkpoints`, or one network's `entries`."""
    with explaining_read_errors(public_url(source) if "://" in source else source):
        is_export = is_generator_folder(source) or is_orbax_export(source)
        if source and not is_export and (listing := summarize_folder(source, verify=verify)):
            return listing
    return use_network(source, lambda network: _of_network(network, verify))


def _of_network(network: Network, verify: bool) -> dict[str, Any]:
    sizes = {
        name: [leaf.nbytes for _, leaf in trees.leaves(entry) if hasattr(leaf, "nbytes")]
        for name, entry in network.tree.items()
        if name not in (*HEADER_KEYS, *DESCRIPTIONS)
    }
    status = "unverified" if not verify else "verified" if network.verify() else "readable, but has no checksums"
    return {
        "path": network.location,
        "kind": network.kind,
        "step": network.tree.get("step"),
        "format_version": network.version,
        "bytes": network.size,
        "status": status,
        "entries": {name: {"arrays": len(each), "bytes": sum(each)} for name, each in sizes.items()},
        **network.read(Selection(DESCRIPTIONS)),
    }
