"""The `stride-anova explain` command, from its parsed options to its output files."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial, reduce
from multiprocessing.pool import ThreadPool
from operator import and_
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from stride_anova._utils.formatting import check_unique
from stride_anova.analyses.summary import (
    FIDELITY_DESCRIPTION,
    describe_error,
    describe_output,
    format_count,
)
from stride_anova.cli import inputs
from stride_anova.cli.csv_output import write_csv_files
from stride_anova.cli.model_files import load_model
from stride_anova.explainer import MIN_BACKGROUND_ROWS, Stride
from stride_anova.explanation import Explanation
from stride_anova.io.reading import get_matching_columns
from stride_anova.models.predictor import Predictor
from stride_anova.report import NO_MODEL_WARNING, render_report

_FILE_NAMES = ["attributions.csv", "reasons.csv", "components.csv", "outputs.csv", "report.html"]


class _Job(NamedTuple):
    """The validated inputs. The slow call is deferred until all options have been checked."""

    frame: pd.DataFrame
    explainer: Stride
    fit_explain: Callable[[], Explanation]
    input_warnings: list[str]


def run_explain(options: Namespace) -> str:
    """Write the output files, and return a summary for the terminal."""
    _check_output_directory(options)
    job = _prepare_model_job(options) if options.model else _prepare_predictions_job(options)
    segments = inputs.read_segments(options, job.frame)
    rows = inputs.find_report_rows(options, job.frame)
    explanation = job.fit_explain()
    subject = options.model.name if options.model else f"the column {options.predictions}"
    file_names = options.data.name, options.background and options.background.name
    options.out.mkdir(parents=True, exist_ok=True)
    # Existing files are replaced only after every new file is written.
    # Unlike an executor, ThreadPool does not wait for its thread when the run is interrupted.
    with TemporaryDirectory(dir=options.out) as staging, ThreadPool(1) as pool:
        csv_arguments = explanation, Path(staging), options.reasons, options.interactions
        csv_task = pool.apply_async(write_csv_files, csv_arguments)
        html = render_report(job.explainer, explanation, subject, *file_names, segments, rows)
        Path(staging, "report.html").write_text(html, encoding="utf-8")
        csv_task.get()
        _check_output_directory(options)
        _move_files(Path(staging), options.out)
    return _format_summary(explanation, options, job.input_warnings)


def _list_output_files(directory: Path) -> list[Path]:
    return [directory / name for name in _FILE_NAMES if (directory / name).exists()]


def _check_output_directory(options: Namespace) -> None:
    if options.out.exists() and not options.out.is_dir():
        raise NotADirectoryError(f"--out must be a directory, and {options.out} is a file.")
    existing = _list_output_files(options.out)
    input_paths = [path for path in (options.data, options.background) if path and path.exists()]
    for path in existing:
        if any(map(path.samefile, input_paths)):
            raise FileExistsError(f"{path} is the input. Pass another directory as --out.")
    if existing and not options.overwrite:
        raise FileExistsError(f"{existing[0]} exists. Change --out, or add --overwrite.")


def _move_files(source: Path, target: Path) -> None:
    """Move the output files between directories, without widening any permissions.

    A replaced file keeps its mode. A new file gets only the bits that all existing ones have.
    """
    modes = {path.name: path.stat().st_mode for path in _list_output_files(target)}
    for path in _list_output_files(source):
        path.chmod(modes.get(path.name) or reduce(and_, modes.values(), path.stat().st_mode))
        path.replace(target / path.name)


def _format_summary(explanation: Explanation, options: Namespace, input_warnings: list[str]) -> str:
    size = (
        format_count(len(explanation.index), "row"),
        format_count(len(explanation.schema.names), "feature"),
    )
    label = explanation.labels[0] if len(explanation.labels) == 1 else None
    lines = [
        describe_error(explanation, "--max-evals"),
        f"Explained the {describe_output(explanation.scale, label)} on {size[0]} and {size[1]}.",
    ]
    results = explanation.output_explanations.values()
    if fidelities := [result.fidelity for result in results if result.fidelity is not None]:
        lowest = "lowest " * (len(fidelities) > 1)
        lines.append(
            f"The components' {lowest}fidelity is {min(fidelities):.3f} ({FIDELITY_DESCRIPTION})."
        )
    lines += input_warnings
    if not options.model:
        lines.append(NO_MODEL_WARNING)
    lines.append(f"Wrote {', '.join(_FILE_NAMES)} to {options.out}")
    return "\n".join(lines).replace("²", "2")


def _prepare_model_job(options: Namespace) -> _Job:
    model = Predictor(load_model(options.model, options.trust), scale=options.scale)
    frame, warnings = inputs.read_model_input(model, options.data, options)
    explainer = Stride(
        model.estimator,
        target=_parse_target(options.target, model),
        **_select_options(options, "method", "scale", "max_model_rows"),
        **_get_common_options(options, frame),
    )
    sampling = _select_options(options, "complete", "tolerance", "max_evals")
    if options.background is None:
        if len(frame) < MIN_BACKGROUND_ROWS and options.measure != "path":
            raise ValueError(
                f"{options.data.name} has {format_count(len(frame), 'row')}, too few to "
                "serve as the "
                f"background, which needs {MIN_BACKGROUND_ROWS}. Add --background FILE."
            )
        return _Job(frame, explainer, partial(explainer.fit_explain, frame, **sampling), warnings)
    background, background_warnings = inputs.read_model_input(model, options.background, options)
    warnings = list(dict.fromkeys(warnings + background_warnings))  # the files may be the same
    return _Job(
        frame, explainer, lambda: explainer.fit(background).explain(frame, **sampling), warnings
    )


def _prepare_predictions_job(options: Namespace) -> _Job:
    frame, outputs = inputs.read_features_and_predictions(options)
    explainer = Stride(None, probes=0, **_get_common_options(options, frame))
    return _Job(frame, explainer, partial(explainer.fit_explain, frame, outputs=outputs), [])


def _select_options(options: Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named options that are set, so that the library's defaults apply."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _get_common_options(options: Namespace, frame: pd.DataFrame) -> dict[str, Any]:
    """Return the arguments of `Stride` that apply both with and without a model."""
    check_unique([name for name, *_ in options.group], "group")
    groups = {name: get_matching_columns(columns, frame) for name, *columns in options.group}
    common = _select_options(options, "measure", "max_order")
    return common | {"groups": groups or None, "random_state": options.seed}


def _parse_target(text: str | None, model: Predictor) -> Any:
    """Convert `--target` to a class or an output index. A class may be a number or a boolean."""
    for label in model.classes or ():
        if text == str(label):
            return label
    return int(text) if text is not None and text.isdecimal() else text
