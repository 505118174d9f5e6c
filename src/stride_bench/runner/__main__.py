"""Run one Snakemake job. Its input, output and source files are read as JSON from stdin."""

import argparse
import gc
import json
import os
import sys

_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=json.loads, help="the module, settings, digest and versions")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    # The libraries read these variables on import, so the runner is imported afterwards.
    os.environ.update({f"{pool}_NUM_THREADS": str(arguments.threads) for pool in _THREAD_POOLS})
    os.environ.update(VECLIB_MAXIMUM_THREADS=str(arguments.threads), MPLBACKEND="Agg")
    gc.disable()  # collections during imports would take a third of a short job's time
    from stride_bench.runner.execute import execute_job

    execute_job(arguments.spec, json.load(sys.stdin), arguments.threads)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # interpreter shutdown takes longer than the work of many jobs


if __name__ == "__main__":
    main()
