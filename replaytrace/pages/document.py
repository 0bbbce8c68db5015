"""Wraps a page's body into one self-contained HTML file, whose security policy forbids every request."""

import base64
import hashlib
import json
from html import escape
from importlib.resources import files

from replaytrace.query.text import printable


def text(value: object) -> str:
    """Return a value as HTML that shows it literally, with control characters spelled out."""
    return escape(printable(str(value)))


def asset(name: str) -> str:
    """Read one of the styles, scripts or templates that lie beside this module."""
    return files("replaytrace.pages").joinpath(name).read_text("utf-8")


def document(title: str, body: str, style: str, script: str = "", data: object = None) -> str:
    """Return the whole page. `style` is added to the shared one, and the script finds `data` as JSON in `#data`."""
    style = asset("base.css") + style
    policy = f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_hash(style)}"
    if script:
        policy += f"; script-src {_hash(script)}"
        # Without a `<`, no text of the program's can close the element or open a comment in it.
        payload = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
        body += f'<script type="application/json" id="data">{payload}</script>\n<script>{script}</script>\n'
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{text(title)}</title>\n<style>{style}</style>\n</head>\n<body>\n{body}</body>\n</html>"
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
