"""The macros of `templates/parts.html`. Every value is escaped, so a user's text stays text."""

import base64
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["data_url"] = lambda content, kind: f"data:{kind};base64,{base64.b64encode(content).decode()}"


def render(macro: str, *values: Any) -> str:
    return str(getattr(_TEMPLATES.get_template("parts.html").module, macro)(*values)).encode(errors="replace").decode()
