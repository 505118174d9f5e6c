from pathlib import Path

import joblib
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from stride_anova.cli import explain, main


@pytest.fixture
def write_table(tmp_path, monkeypatch):
    """Return a function that writes a frame, whose names may repeat, in its file name's format."""
    monkeypatch.chdir(tmp_path)

    def write_table(frame, file_name):
        if file_name.endswith(".parquet"):
            arrays = [pa.array(column, from_pandas=True) for _, column in frame.items()]
            parquet.write_table(pa.table(arrays, names=list(frame)), file_name)
        elif file_name.endswith(".xlsx"):
            frame.to_excel(file_name, index=False)
        else:
            frame.to_csv(file_name, index=False)
        return file_name

    return write_table


@pytest.fixture
def run_explain(tmp_path, monkeypatch):
    """Return a function that runs the command, and returns outputs.csv or None on an error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(explain, "render_report", lambda *arguments: "")

    def run_explain(model, *arguments):
        if model is not None:
            joblib.dump(model, "model.joblib")
            arguments = [*arguments, "--model", "model.joblib", "--no-complete"]
        exit_code = main(["explain", *arguments, "--out", "out", "--max-order", "1", "--overwrite"])
        return None if exit_code else pd.read_csv(Path("out", "outputs.csv"))

    return run_explain
