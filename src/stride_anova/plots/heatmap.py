"""Plot a synergy matrix."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from stride_anova.plots import style
from stride_anova.plots.validation import check_top, check_type

_MAX_ANNOTATED_FEATURES = 12  # with more, an entry is too small to hold its number


def synergy(matrix: pd.DataFrame, *, top: int | None = 12, ax: Axes | None = None) -> Axes:
    """Plot a synergy matrix as a heatmap, with synergy in red and redundancy in blue.

    Parameters
    ----------
    matrix : pandas.DataFrame of shape (n_features, n_features)
        Result of `Stride.synergy`.
    top : int or None, default=12
        Maximum number of features to show, chosen by their largest absolute entry. None shows all.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
    >>> ax = sa.plots.synergy(explainer.synergy(X))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['a', 'b']
    """
    check_type(matrix, pd.DataFrame, "explainer.synergy(X)")
    check_top(top)
    if not matrix.index.equals(matrix.columns):
        raise ValueError("matrix must have equal index and columns, like explainer.synergy(X).")
    shown = np.sort(np.argsort(-matrix.abs().max().to_numpy(), kind="stable")[:top])
    names, values = matrix.index[shown], matrix.to_numpy()[np.ix_(shown, shown)]
    inches = max(3.2, 0.5 * min(len(shown), _MAX_ANNOTATED_FEATURES), 0.17 * len(shown))
    inches += 0.075 * min(24, style.measure_width(map(str, names)))
    ax = style.prepare_axes(ax, inches + 1.6, inches + 0.4)
    limit = np.abs(values).max() or 1.0
    off_diagonal = np.ma.masked_where(np.eye(len(shown), dtype=bool), values)
    colormap = colormaps[style.DIVERGING_COLORMAP].with_extremes(bad="0.85")
    image = ax.imshow(off_diagonal, colormap, vmin=-limit, vmax=limit, interpolation="nearest")
    if len(shown) <= _MAX_ANNOTATED_FEATURES:
        for i, j in np.argwhere(np.abs(values) >= max(5e-4, 0.1 * limit)):
            color = "white" if abs(values[i, j]) > 0.6 * limit else "black"
            text = f"{values[i, j]:.{3 if limit < 1 else 1}f}".replace("-", "−")
            ax.text(j, i, text, ha="center", va="center", color=color, size=7)
    for axis in (ax.xaxis, ax.yaxis):
        style.set_name_ticks(axis, np.arange(len(shown)), names, 24)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    label = "← redundancy (share of variance) synergy →"
    ax.figure.colorbar(image, ax=ax, shrink=0.8).set_label(label, size="small")
    suffix = style.format_shown_count(len(shown), len(matrix), "features")
    style.set_title(ax, f"Synergy{suffix}\nIt counts correlation as well as interaction")
    return ax
