"""`stylegan export`: write a network for other programs, or for the Hugging Face hub."""

from typing import Literal

from stylegan.console import console
from stylegan.errors import InputError


def export(
    network: str,
    format: Literal["safetensors", "hub", "orbax", "nvidia", "rosinality", "onnx"],
    output: str,
    scores: str | None = None,
    data: str | None = None,
    half: bool = False,
) -> None:
    """Write a network in a form that other programs read. Every command here takes the result as a network.

    Args:
        network: A run folder, RUN:best, a checkpoint, an export, another trainer's file, a URL or demo.
        format: safetensors is the averaged generator in one file, and onnx is that as a graph for apps. hub is a folder
            to upload, with samples and a model card. orbax is the whole training state in a folder. nvidia and
            rosinality are for those PyTorch trainers and their tools.
        output: The file or folder to write. Only an earlier export is ever replaced.
        scores: For the model card, a file that holds the output of `stylegan evaluate --json`.
        data: For the model card's copy check, the training images. By default those that the run was trained on.
        half: For safetensors, store the weights as float16, which halves the file.
    """
    if format != "hub":
        if scores is not None or data is not None:
            raise InputError("--scores and --data are for the model card of --format hub. Leave them out.")
        from stylegan.interop import export_network

        console.print(f"Wrote {export_network(network, format, output, half)}.")
        return

    from shlex import quote

    from stylegan import runtime
    from stylegan.inference.hub_export import export_for_hub
    from stylegan.interop.exporting import check_half

    check_half(format, half)
    runtime.start_sampling(groups=runtime.cores())
    folder = export_for_hub(network, output, scores, data)
    console.print(f"Wrote {folder}. In its README.md, say where the images are from and choose a licence.")
    console.print(f"Then publish it with: hf upload OWNER/REPO {quote(str(folder))} .")
