"""numba decorators, SIMD intrinsics and random numbers for compiled code."""
