"""Measures the memory that a stage retains over a long run."""

import gc
import tracemalloc


def measure_memory_growth(run_iteration, warmup_count, iteration_count):
    """Returns the bytes retained between iterations `warmup_count` and `iteration_count`."""
    traced_bytes = []
    tracemalloc.start()
    try:
        for iteration in range(iteration_count):
            run_iteration(iteration)
            if iteration + 1 in (warmup_count, iteration_count):
                gc.collect()  # Also clears the tuple free lists, which tracemalloc counts.
                traced_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return traced_bytes[1] - traced_bytes[0]
