"""What a network or a folder of checkpoints holds, as plain data for `stylegan inspect`."""

from typing import Any

from stylegan.checkpoint import trees
from stylegan.checkpoint.folder import explaining_read_errors
from stylegan.checkpoint.index import HEADER_KEYS
from stylegan.checkpoint.summary import summarize_folder
from stylegan.checkpoint.trees import Selection
from stylegan.interop.network import Network
from stylegan.interop.sources import checkpoints_at, use_network

DESCRIPTIONS = ("architecture", "dataset", "config", "meta")


def summarize(source: str, *, verify: bool) -> dict[str, Any]:
    """A folder's list of `checkpoints`, or one network's `entries`."""
    with explaining_read_errors(source):
        if folder := checkpoints_at(source):
            return summarize_folder(folder, verify=verify)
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
