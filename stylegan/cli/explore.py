"""`stylegan explore`"""

import importlib.util
import os
import signal
import socket
import tempfile
from pathlib import Path

from stylegan.cli.sampling import FeaturesFlag, open_generator, writable_folder
from stylegan.config.schema import Precision
from stylegan.console import console
from stylegan.errors import InputError

_LOOPBACK = "127.0.0.1"


def explore(
    network: str,
    port: int = 7860,
    features: FeaturesFlag = "resnet18",
    weights: str | None = None,
    precision: Precision = "auto",
    outdir: str | None = None,
) -> None:
    """Choose seeds and snapshots, project photos and edit images, on a page that only this machine can open.

    Args:
        network: A run folder, which may be training; a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        port: The port to listen on. 0 takes any that is free.
        features: The network for photos and examples, downloaded at its first use. With none, pixels are compared.
        weights: A file of that network's weights, in place of the download.
        precision: auto is that of the network's training, but float32 on a CPU.
        outdir: The folder for favourites, photos and directions. By default, one for each network among your data.
    """
    if not importlib.util.find_spec("gradio"):
        raise InputError("The explorer needs Gradio. Install it with `pip install 'stylegan2-flax[explore]'`.")
    kept_in = None if outdir is None else writable_folder(outdir)
    with _listen(port) as listener, tempfile.TemporaryDirectory(prefix="stylegan-explore-") as folder:
        generator = open_generator(network, precision, one_device=True)
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

        from stylegan.explorer.collection import Collection, default_folder
        from stylegan.explorer.jobs import Jobs
        from stylegan.explorer.server import make_server
        from stylegan.explorer.snapshots import Snapshots
        from stylegan.explorer.studio import Studio
        from stylegan.explorer.workshop import Workshop
        from stylegan.inference.perceptual import load_perception

        if weights is not None:
            load_perception(features, weights)  # A wrong file is refused now, and not at the first projection.
        snapshots, jobs = Snapshots(network, generator), Jobs()
        studio = Studio(snapshots, Collection(kept_in or default_folder(snapshots.identity)))
        studio.warm_up()
        server = make_server(studio, Workshop(studio, Path(folder), features, weights), jobs, listener, Path(folder))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the uploads are removed then too
        console.print(f"Open http://{_LOOPBACK}:{listener.getsockname()[1]} in a browser. Ctrl-C stops it.")
        try:
            server.run(sockets=[listener])
        finally:
            jobs.close()


def _listen(port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}. Give a number up to 65535, or 0 for any free port.")
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another --port."
        ) from None
