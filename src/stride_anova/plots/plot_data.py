"""The data from which curves and surfaces are drawn."""

from stride_anova._utils.formatting import truncate_names
from stride_anova.analyses.summary import describe_output
from stride_anova.base_explainer import Explainer
from stride_anova.explanation import Explanation
from stride_anova.plots import style
from stride_anova.plots.validation import check_type

MAX_PLOTTED_ROWS = 20_000


class PlotData:
    """One output's decomposition, with a sample of the explained rows or of the background.

    `values` holds the encoded sample, of shape (n_values, n_rows).
    """

    def __init__(self, source: Explanation | Explainer) -> None:
        if isinstance(source, Explainer):
            fitted = source.fitted
            self.decomposition, self.schema = fitted.decomposition, fitted.schema
            self.values, self.scale, labels = fitted.background, fitted.scale, fitted.labels
        else:
            check_type(source, Explanation, "explainer.explain(X), or a fitted explainer")
            self.decomposition, self.schema = source.single_output.decomposition, source.schema
            self.values = source.rows.sample_rows(MAX_PLOTTED_ROWS)
            self.scale, labels = source.scale, source.labels
        self.output_name = style.shorten_name(describe_output(self.scale, labels[0]), 40)

    def format_axis_name(self, feature_index: int) -> str:
        return truncate_names(self.schema.names, 68)[feature_index]
