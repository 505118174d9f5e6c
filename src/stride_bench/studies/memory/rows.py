"""Synthetic rows in the layout of YearPredictionMSD.txt.zip."""

import zipfile

import numpy as np
import pyarrow as pa
from pyarrow import csv

from stride_bench.runner.job import Job

FEATURE_COUNT, CHUNK_COUNT = 90, 20


def run(job: Job) -> None:
    rng, path = np.random.default_rng(0), job.output("file")
    with zipfile.ZipFile(path, "w") as archive, archive.open(path.stem, "w") as member:
        for size in map(len, np.array_split(np.arange(job.settings["rows"]), CHUNK_COUNT)):
            x = rng.normal(size=(FEATURE_COUNT, size))
            signal = 0.8 ** np.arange(FEATURE_COUNT) @ x + x[0] * x[1] + rng.normal(size=size)
            year = np.clip(1998 + 4 * signal, 1922, 2011).astype(int)
            table = pa.table(
                [year, *(100 * x).round(5)], names=[*map(str, range(FEATURE_COUNT + 1))]
            )
            csv.write_csv(table, member, csv.WriteOptions(include_header=False))
