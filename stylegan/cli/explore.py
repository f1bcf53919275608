"""`stylegan explore`"""

import importlib.util
import os
import signal
import socket
import tempfile
from pathlib import Path
from typing import Literal

from stylegan.cli.sampling import open_generator
from stylegan.config.schema import Precision
from stylegan.console import console
from stylegan.errors import InputError

_LOOPBACK = "127.0.0.1"


def explore(
    network: str,
    port: int = 7860,
    features: Literal["dinov2-small", "inception", "none"] = "none",
    weights: str | None = None,
    precision: Precision = "auto",
) -> None:
    """Choose seeds and snapshots, and steer images, on a page that only this machine can open.

    Args:
        network: A run folder, which may be training; a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        port: The port to listen on. 0 takes any that is free.
        features: The network of projection's perceptual loss, which is downloaded once. With none, pixels are compared.
        weights: A file of that network's weights, in place of the download.
        precision: auto is float32 on a CPU and half precision elsewhere.
    """
    if not importlib.util.find_spec("gradio"):
        raise InputError("The explorer needs Gradio. Install it with `pip install 'stylegan2-flax[explore]'`.")
    with _listen(port) as listener, tempfile.TemporaryDirectory(prefix="stylegan-explore-") as folder:
        generator = open_generator(network, precision, one_device=True)
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

        from stylegan.explorer.server import make_server
        from stylegan.explorer.studio import Studio

        studio = Studio(network, generator, Path(folder), features, weights)
        studio.warm_up()
        server = make_server(studio, listener, Path(folder))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the uploads are removed then too
        console.print(f"Open http://{_LOOPBACK}:{listener.getsockname()[1]} in a browser. Ctrl-C stops it.")
        try:
            server.run(sockets=[listener])
        finally:
            studio.closed.set()


def _listen(port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}. Give a number up to 65535, or 0 for any free port.")
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another --port."
        ) from None
