"""The Gradio options, JavaScript and error handling that the explorer's event handlers share."""

import functools
from collections.abc import Callable
from typing import Any

import gradio as gr

from stylegan.errors import StyleGANError
from stylegan.explorer.markup import render

# Values arrive as the browser has them. Gradio's own checks would answer an empty box, or a snapshot that is newer
# than the page, with a bare "Error".
AT_ONCE: dict[str, Any] = {
    "queue": False,
    "preprocess": False,
    "show_progress": "hidden",
    "api_visibility": "undocumented",
}
# While a slider is dragged, changes that arrive during a redraw are skipped, except for the last.
REDRAWING: dict[str, Any] = AT_ONCE | {"trigger_mode": "always_last"}
EACH_CLICK: dict[str, Any] = AT_ONCE | {"trigger_mode": "multiple"}


def newest(drawing: str, wait_ms: int = 0, first: str = "") -> str:
    """JavaScript to run before a redraw handler, so that the handler gets the latest values of its controls.

    `drawing` names the part of the page to redraw. The script runs the code in `first`, waits `wait_ms`, and returns
    the values from the newest request to redraw that part. This is needed when several controls are set at once: each
    requests a redraw, some with stale values of the others, and the replies can arrive in any order.
    """
    return f"""async (...values) => {{
      {first}
      window.newest_{drawing} = values;
      await new Promise((wake) => setTimeout(wake, {wait_ms}));
      return window.newest_{drawing};
    }}"""


def explained(place: gr.HTML, *emptied: gr.HTML) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate an event handler so that a StyleGANError is shown in `place`, and the `emptied` components are cleared.

    All those components must be among the handler's outputs.
    """

    def decorate(handler: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(handler)
        def explaining(*values: Any) -> Any:
            try:
                return handler(*values)
            except StyleGANError as error:
                return {place: render("message", error)} | dict.fromkeys(emptied, "")

        return explaining

    return decorate
