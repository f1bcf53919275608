"""Serving the page to this machine alone. Nothing in it is fetched from elsewhere."""

import os
import socket
from pathlib import Path

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from stylegan.explorer.events import build
from stylegan.explorer.studio import Studio

_MOST_UPLOAD = "100mb"
_STYLE = Path(__file__).parent / "templates" / "style.css"


def make_server(studio: Studio, listener: socket.socket, folder: Path) -> uvicorn.Server:
    """Run it with `sockets=[listener]`. Uploads and videos are kept in `folder`."""
    os.environ["GRADIO_TEMP_DIR"] = str(folder)  # Gradio has no argument for it.
    host, port = listener.getsockname()
    app = FastAPI(openapi_url=None)
    # Another site could otherwise reach the page, under a name of its own that resolves to this machine.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[host, "localhost"])
    gr.mount_gradio_app(
        app,
        build(studio),
        "/",
        server_name=host,
        server_port=port,
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
        head=f"<style>{_STYLE.read_text(encoding='utf-8')}</style>",  # As `css`, its selectors would be rewritten.
        max_file_size=_MOST_UPLOAD,
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
    )
    # An open page holds a connection for ever, so stopping cannot wait for that.
    return uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
