"""Audit and compare benchmark results. Exit status: 1 if a check fails, 2 on bad usage."""

import argparse
import sys
from pathlib import Path

from stride_bench.runner.paths import PUBLISHED_DIRECTORY


def main() -> None:
    parser = argparse.ArgumentParser(prog="stride-bench", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    audit = commands.add_parser("audit", help="show and verify the lineage of a result")
    audit.add_argument("target", metavar="FILE|DATASET", help="a result, or a data set's name")
    audit.add_argument("seed", metavar="SEED", type=int, nargs="?", help="follows a data set")
    audit.add_argument("--chain", action="store_true", help="print every ancestor of the result")
    audit.add_argument("--json", action="store_true", help="print the complete records as JSON")
    audit.add_argument("--recompute", action="store_true", help="rerun the cell and compare")
    audit.set_defaults(command=_run_audit)

    compare = commands.add_parser("compare", help="compare the current scores with earlier ones")
    compare.add_argument(
        "baseline",
        type=Path,
        nargs="?",
        help=f"a saved scores.parquet, or its directory (default: {PUBLISHED_DIRECTORY})",
    )
    compare.add_argument(
        "--current", type=Path, default="results/grid", help="default: %(default)s"
    )
    compare.add_argument(
        "--methods",
        nargs=2,
        metavar=("FIRST", "SECOND"),
        help="compare two methods of the current run instead",
    )
    compare.add_argument(
        "--time-tolerance",
        type=float,
        default=0.15,
        metavar="FRACTION",
        help="the minimum relative change in time to report (default: %(default)s)",
    )
    compare.set_defaults(command=_run_compare)

    arguments = parser.parse_args()
    try:
        sys.exit(0 if arguments.command(arguments) else 1)
    except ModuleNotFoundError as error:
        parser.exit(2, f'stride-bench: {error}. In a checkout, run: pip install ".[pipeline]"\n')
    except ValueError as error:
        parser.exit(2, f"stride-bench: {error}\n")


def _run_audit(arguments: argparse.Namespace) -> bool:
    from stride_bench.runner import audit

    if arguments.seed is not None:
        lineage, nodes = audit.trace_cell(arguments.target, arguments.seed)
    elif Path(arguments.target).is_file():
        lineage, nodes = audit.trace_file(Path(arguments.target))
    else:
        raise ValueError(f"there is no file {arguments.target}; a data set needs a seed after it")
    differences = {}
    if arguments.recompute:
        from stride_bench.runner.recompute import recompute_cell

        differences = recompute_cell(lineage, nodes)
    is_valid = not any(node.is_invalid for node in nodes) and not any(differences.values())
    if arguments.json:
        print(audit.format_json(nodes, differences, is_valid))
    else:
        list_all = arguments.chain or arguments.seed is not None
        print(audit.format_text(lineage, nodes, differences, list_all))
    return is_valid


def _run_compare(arguments: argparse.Namespace) -> bool:
    from stride_bench.grid.compare import compare_methods, compare_runs, read_scores

    tolerance = arguments.time_tolerance
    if arguments.methods:
        first, second = arguments.methods
        scores = read_scores(arguments.baseline or arguments.current)
        result = compare_methods(scores, first, second, tolerance)
    else:
        baseline = read_scores(arguments.baseline or PUBLISHED_DIRECTORY)
        result = compare_runs(baseline, read_scores(arguments.current), tolerance)
    print(result.text)
    return not result.regression_count


if __name__ == "__main__":
    main()
