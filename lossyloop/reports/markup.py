"""Render the parts of a report as HTML. Every function escapes its text arguments."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from lossyloop import __version__
from lossyloop.formatting.tables import Table

# A report runs no script and makes no request, whatever the source directories contain.
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def render_element(tag: str, text: object, css_class: str = "") -> str:
    """Render one element that contains `text`."""
    attribute = f" class='{css_class}'" if css_class else ""
    return f"<{tag}{attribute}>{escape(str(text))}</{tag}>"


def render_table(table: Table, title: str | None = None) -> str:
    """Render a horizontally scrollable table, under a heading if `title` is given."""
    heading = "" if title is None else render_element("h3", title)
    return f"{heading}<div class='scroll'>{table.to_html()}</div>"


def render_definitions(pairs: Iterable[tuple[str, str]]) -> str:
    """Render (label, text) pairs as a definition list."""
    items = (render_element("dt", label) + render_element("dd", text) for label, text in pairs)
    return f"<dl>{''.join(items)}</dl>"


def render_notes(texts: Iterable[str]) -> str:
    """Render each text as a highlighted paragraph."""
    return "".join(render_element("p", text, "note") for text in texts)


def render_listing(title: str, text: str) -> str:
    """Render preformatted text in a collapsed block."""
    return f"<details>{render_element('summary', title)}{render_element('pre', text)}</details>"


def render_image(figure: Figure, alt_text: str) -> str:
    """Embed a figure as SVG, which prints at any resolution."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    url = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(alt_text)}" src="{url}">'


def render_document(title: str, sections: Sequence[tuple[str, str]]) -> str:
    """Render the complete page.

    Parameters
    ----------
    title : str
        The page title.
    sections : sequence of (str, str)
        Each section's title, and its HTML from this module's other functions, which is not escaped again.
    """
    links, bodies = [], []
    for number, (name, html) in enumerate(sections, 1):
        links.append(f"<a href='#s{number}'>{escape(name)}</a>")
        bodies.append(f"<section id='s{number}'>{render_element('h2', name)}{html}</section>")
    navigation = f"<nav>{''.join(links)}</nav>" if len(sections) > 1 else ""
    body = "\n".join(bodies)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">
<link rel="icon" href="data:,">
{render_element("title", title)}
<style>
{Path(__file__).with_name("style.css").read_text("utf-8")}</style>
</head>
<body>
<header><p>lossyloop report</p>{render_element("h1", title)}{navigation}</header>
{body}
<footer>Made with lossyloop {__version__}</footer>
</body>
</html>
"""
