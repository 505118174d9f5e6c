"""The colors, axes and text layout that the plots share."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib import colormaps, font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.container import BarContainer
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from stride_anova._utils.formatting import truncate_names

BLUE, ORANGE, RED, GRAY = "#2b6ca3", "#e8963a", "#c8453b", "#8d949b"
PALE_BLUE, PALE_RED = "#9cc0de", "#eaa9a2"
SERIES_COLORS = (BLUE, ORANGE, "#3f9b6d", "#9061b0", RED, "#55b7cf", "#8a6240", GRAY)
DIVERGING_COLORMAP = "RdBu_r"
NAME_WIDTH = 34  # characters
CHARACTER_INCHES, LINE_INCHES = 0.09, 0.2  # approximate width and height in a tick label
_SLANTED = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_VERTICAL = {"rotation": 90, "fontsize": "small"}
# Common fonts with the Chinese, Japanese and Korean glyphs that matplotlib's default lacks.
_EAST_ASIAN_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Source Han Sans", "WenQuanYi Zen Hei"),
    *("Droid Sans Fallback", "IPAexGothic", "Hiragino Sans", "PingFang SC", "Arial Unicode MS"),
    *("Yu Gothic", "Microsoft YaHei", "Malgun Gothic"),
)


def select_colors(count: int) -> Sequence[Any]:
    """Return `count` distinct colors: the series colors, or else samples of a colormap."""
    if count <= len(SERIES_COLORS):
        return SERIES_COLORS[:count]
    return [to_hex(color) for color in colormaps["turbo"](np.linspace(0.03, 0.97, count))]


def get_text_options() -> dict[str, Any]:
    """Return the options for text with user-supplied names: no mathtext, and fallback fonts."""
    families = [*rcParams["font.family"], *_find_fallback_fonts()]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


@cache
def _find_fallback_fonts() -> list[str]:
    installed = set(font_manager.fontManager.get_font_names())
    return [name for name in _EAST_ASIAN_FONTS if name in installed]


def measure_width(texts: Iterable[str]) -> int:
    """Measure the longest line in characters. A wide East Asian character counts as two."""
    lines = (line for text in texts for line in text.split("\n"))
    return max((sum(1 + (east_asian_width(c) in "WF") for c in line) for line in lines), default=0)


def shorten_name(name: object, width: int = NAME_WIDTH) -> str:
    return shorten_names([name], width)[0]


def shorten_names(names: Iterable[object], width: int) -> list[str]:
    """Truncate names to about `width`, as `measure_width` counts it, keeping them distinct."""
    names = list(names)
    labels = truncate_names(names, width)
    widest = measure_width(labels)
    return labels if widest <= width else truncate_names(names, max(4, width * width // widest))


def format_shown_count(shown: int, total: int, noun: str) -> str:
    """Format a suffix such as " (5 of 20 features)", or "" if all are shown."""
    return f" ({shown} of {total:,} {noun})" if shown < total else ""


def estimate_width_inches(ax: Axes) -> float:
    """Estimate the width that `ax` will have after the layout has made space for its labels."""
    return 0.9 * ax.bbox.width / ax.figure.dpi


def prepare_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Style `ax`, or if it is None the axes of a new figure of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def prepare_bar_axes(
    ax: Axes | None, names: Iterable[Any], width: int = NAME_WIDTH, bars_per_row: int = 1
) -> Axes:
    """Prepare axes for horizontal bars, with the names at y = 0, 1, ... from the top."""
    labels = list(map(str, names))
    label_inches = 0.075 * min(width, measure_width(labels))
    ax = prepare_axes(ax, 5.4 + label_inches, compute_bar_plot_height(len(labels), bars_per_row))
    set_name_ticks(ax.yaxis, np.arange(len(labels)), labels, width)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=5)
    ax.ticklabel_format(axis="x", scilimits=(-3, 5))  # longer tick labels would overlap
    ax.grid(axis="x", color="0.9")
    ax.set_axisbelow(True)
    return ax


def compute_bar_plot_height(row_count: int, bars_per_row: int = 1) -> float:
    """Compute the figure's height in inches."""
    return 1.4 + max(0.27, 0.1 + 0.1 * bars_per_row) * max(row_count, 3)


def set_name_ticks(axis: Axis, ticks: ArrayLike, names: Iterable[object], width: int) -> None:
    """Label ticks with shortened names. On the x axis, rotate them if they would overlap."""
    labels, options = shorten_names(names, width), get_text_options()
    if axis is axis.axes.xaxis and labels:
        inches_per_label = estimate_width_inches(axis.axes) / len(labels)
        if inches_per_label < CHARACTER_INCHES * (measure_width(labels) + 1):
            options |= _VERTICAL if inches_per_label < 1.5 * LINE_INCHES else _SLANTED
    axis.set_ticks(ticks, labels, **options)


def draw_bars(
    ax: Axes, y: ArrayLike, widths: ArrayLike, height: float, colors: Any, left: ArrayLike = 0
) -> BarContainer:
    """Draw as `ax.barh` does, in half the time, by leaving the axis limits to the caller."""
    patches = [
        Rectangle((start, center - height / 2), width, height, facecolor=color)
        for center, width, start, color in np.broadcast(y, widths, left, colors)
    ]
    for patch in patches:
        ax.add_artist(patch)
    container = BarContainer(patches, datavalues=widths, orientation="horizontal")
    ax.add_container(container)
    return container


def add_legend(ax: Axes, handles: Sequence[Any], names: Iterable[object], **options: Any) -> None:
    # The names are set afterwards, because matplotlib omits a label that starts with "_".
    legend = ax.legend(handles, ["name"] * len(handles), fontsize="small", **options)
    for text, name in zip(legend.get_texts(), shorten_names(names, 40), strict=True):
        text.set(text=name, **get_text_options())


def annotate_number(ax: Axes, xy: tuple[float, float], text: str) -> None:
    """Write a formatted number to the right of `xy`, on an opaque box."""
    text, box = text.replace("-", "−"), {"color": ax.get_facecolor(), "pad": 0.5}
    ax.annotate(text, xy, (4, 0), textcoords="offset points", va="center", size="small", bbox=box)


def set_title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium", **get_text_options())
