"""Convert an explanation to the type that shap's plots take."""

from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.analyses.values import decode_row_values, format_value
from stride_anova.core.explained import Explained, OutputExplanation


def convert_to_shap(explanation: Explained) -> Any:
    try:
        import shap
    except ImportError as error:
        raise ImportError("to_shap() needs shap: install stride-anova[shap].") from error

    results, schema = list(explanation.output_explanations.values()), explanation.schema
    attributions = np.stack([result.attributions.T for result in results], axis=-1)
    base_values = np.column_stack([_compute_base_values(result) for result in results])
    # shap positions and colors points by the numbers in `data`, and labels them by `display_data`.
    encoded = explanation.rows.read_all()
    data = encoded[: len(schema.names)].T.copy()
    non_numeric = [j for j, feature in enumerate(schema.features) if feature.kind != "numeric"]
    display_data: Any = data.astype(object) if non_numeric else None
    for j in non_numeric:
        values = decode_row_values(explanation, j, encoded, np.arange(len(data)))
        codes, unique_values = pd.factorize(values, use_na_sentinel=False)
        labels = [_escape_mathtext(format_value(value)) for value in unique_values]
        display_data[:, j] = np.array(labels, dtype=object)[codes]
        if schema.features[j].kind == "categorical":
            # Missing and unseen values get codes after the categories, so that shap draws them.
            is_unknown = ~(data[:, j] >= 0)
            offsets = np.unique(codes[is_unknown], return_inverse=True)[1]
            data[is_unknown, j] = len(schema.features[j].categories) + offsets
    is_single = len(results) == 1
    return shap.Explanation(
        attributions[..., 0] if is_single else attributions,
        base_values=base_values[:, 0] if is_single else base_values,
        data=data,
        display_data=display_data,
        feature_names=[_escape_mathtext(n) if n.count("$") > 1 else n for n in schema.names],
        output_names=None if is_single else [str(label) for label in explanation.labels],
    )


def _compute_base_values(result: OutputExplanation) -> Floats:
    """Compute output - attributions, of shape (n_rows,), since shap adds the two up again."""
    if result.decomposition.is_exact:
        return np.full(result.rows.n_rows, result.baseline)
    values = result.output - result.attributions.sum(axis=0)
    is_baseline = np.isnan(values) | np.isclose(values, result.baseline, rtol=1e-9, atol=1e-12)
    return np.where(is_baseline, result.baseline, values)


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")
