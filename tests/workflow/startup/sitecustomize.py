"""Shortens each process of a workflow test: garbage collection takes a quarter of its imports."""

import atexit
import gc

gc.set_threshold(500_000)
atexit.register(gc.freeze)
