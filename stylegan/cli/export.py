"""`stylegan export`"""

from typing import Literal

from stylegan.console import console


def export(network: str, format: Literal["safetensors", "orbax", "nvidia", "rosinality", "onnx"], output: str) -> None:
    """Write a network in a form that other programs read. Every command here takes the result as a network.

    Args:
        network: A run folder, RUN:best, a checkpoint, an export, another trainer's file, a URL or demo.
        format: safetensors is the averaged generator in one file, and onnx is that as a graph for apps. orbax is the
            whole training state in a folder. nvidia and rosinality are for those PyTorch trainers and their tools.
        output: The file or folder to write. Only an earlier export is ever replaced.
    """
    from stylegan.interop import export_network

    console.print(f"Wrote {export_network(network, format, output)}.")
