"""Self-contained pages: templates that extend `base.html`, with embedded figures."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from wavesight.core.files import write_atomically
from wavesight.core.text import FilePath


def encode_png(figure: Figure) -> str:
    """Render a figure as a base64-encoded PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()


def write_page(path: FilePath, template: str, **values: object) -> None:
    """Render `template` to `path`, with `values` HTML-escaped."""
    loader = PackageLoader("wavesight.report", ".")
    page = Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(template).render(values)
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")
