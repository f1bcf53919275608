"""The explorer's web server. It serves only this machine, and the page loads nothing from other sites."""

import os
import socket
from pathlib import Path

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from stylegan.explorer import events, job_events
from stylegan.explorer.jobs import Jobs
from stylegan.explorer.page import Page
from stylegan.explorer.studio import Studio
from stylegan.explorer.workshop import Workshop

_MOST_UPLOAD = "100mb"
_STYLE = Path(__file__).parent / "templates" / "style.css"


def make_server(
    studio: Studio, workshop: Workshop, jobs: Jobs, listener: socket.socket, folder: Path
) -> uvicorn.Server:
    """Build the explorer's Uvicorn server, to be run with `sockets=[listener]`. Uploads and videos go in `folder`."""
    os.environ["GRADIO_TEMP_DIR"] = str(folder)  # Gradio has no argument for it.
    with gr.Blocks(title="StyleGAN explorer", analytics_enabled=False) as blocks:
        page = Page(studio.snapshots)
        events.connect(studio, page, blocks.load)
        job_events.connect(workshop, jobs, studio.collection, page)
    theme = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"])
    theme.set(body_text_color_subdued="*neutral_500")  # The default grey is too pale to read on white.
    host, port = listener.getsockname()
    app = FastAPI(openapi_url=None)
    # Another site could otherwise reach the page, under a name of its own that resolves to this machine.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[host, "localhost"])
    gr.mount_gradio_app(
        app,
        blocks,
        "/",
        server_name=host,
        server_port=port,
        theme=theme,
        head=f"<style>{_STYLE.read_text(encoding='utf-8')}</style>",  # As `css`, its selectors would be rewritten.
        max_file_size=_MOST_UPLOAD,
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
    )
    # Stopping waits for drawings that are under way, but not for ever, since a video player may hold a connection.
    return uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=10))
