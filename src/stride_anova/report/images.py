"""Render a plot as an SVG image that can be embedded in the page."""

import base64
import warnings
from collections.abc import Callable
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

_PADDING = 0.1  # inches
_DPI = 150  # of the surfaces, which are bitmaps inside the SVG
# Text is not converted to paths, so that the browser can find a font for any script.
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "stride-anova"}


def render_image(
    inches: tuple[float, float], plot: Callable[..., Any], *args: Any, **options: Any
) -> str:
    """Render `plot(*args, **options)` on a figure of this size, and return it as a data URI."""
    figure, svg = Figure(inches, dpi=72, layout="constrained"), BytesIO()
    FigureCanvasSVG(figure)
    with rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        plot(*args, ax=figure.subplots(), **options)
        # `savefig` would draw the figure once more to compute the layout and the bounding box.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        box, metadata = figure.get_tightbbox().padded(_PADDING), {"Creator": None, "Date": None}
        figure.savefig(svg, format="svg", dpi=_DPI, bbox_inches=box, metadata=metadata)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
