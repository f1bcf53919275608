"""Rendering the macros of `templates/parts.html`. Every value is escaped, so a user's text stays text."""

import base64
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["data_url"] = lambda content, kind: f"data:{kind};base64,{base64.b64encode(content).decode()}"
_TEMPLATES.filters["file_url"] = lambda path, kind: _TEMPLATES.filters["data_url"](path.read_bytes(), kind)


def render(macro: str, *values: Any) -> str:
    html = str(getattr(_TEMPLATES.get_template("parts.html").module, macro)(*values)).strip()
    return html.encode(errors="replace").decode()  # A file's name may hold bytes that are not text.
