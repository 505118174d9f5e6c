"""The `stride-anova` command. Its exit code is 1 for invalid input, and 2 for invalid usage."""

import atexit
import gc
import sys
from collections.abc import Sequence

from stride_anova.cli.arguments import PROGRAM_NAME, parse_arguments

_GC_ALLOCATION_THRESHOLD = 200_000


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # run as a process, a fifth of a short run is garbage collection
        gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
        atexit.register(gc.freeze)
    options = parse_arguments(arguments)
    try:
        from stride_anova.cli.explain import run_explain  # imported late, to keep --help fast

        summary = run_explain(options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # a user's model can raise anything
        if options.traceback:
            raise
        is_expected = type(error) in (ValueError, TypeError, MemoryError)
        prefix = "" if is_expected or isinstance(error, OSError) else f"{type(error).__name__}: "
        print(f"{PROGRAM_NAME}: error: {prefix}{error}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding or "utf-8"  # the terminal's encoding may lack some characters
    print(summary.encode(encoding, "backslashreplace").decode(encoding))
    return 0
