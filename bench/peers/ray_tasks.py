"""Arguments: noop|tiny COUNT RUNS.

A run is one job of COUNT tasks, or the median of COUNT jobs.
"""

# mypy: disable-error-code="import-not-found"

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import ray


def by_parity(task: int) -> tuple[int, int]:
    return 2 * task, 2 * task + 1


one = ray.remote(lambda: 1)
numbers = ray.remote(num_returns=2)(by_parity)
add = ray.remote(lambda first, second: first + second)


def noop(tasks: int) -> None:
    if (ran := sum(ray.get([one.remote() for _ in range(tasks)]))) != tasks:
        sys.exit(f"{ran} tasks ran")


def tiny() -> None:
    (even_0, odd_0), (even_1, odd_1) = numbers.remote(0), numbers.remote(1)
    sums = ray.get([add.remote(even_0, even_1), add.remote(odd_0, odd_1)])
    if sums != [2, 4]:
        sys.exit(f"wrong sums: {sums}")


def seconds(job: Callable[[], None]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def cpu_seconds() -> float:
    """Of every process in sight, which in the benchmark's namespace are Ray's."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It has just ended.
            ticks += sum(map(int, stat.read_text().rpartition(") ")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    workload, count, runs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    run: Callable[[], float] = {
        "noop": lambda: seconds(lambda: noop(count)),
        "tiny": lambda: statistics.median(seconds(tiny) for _ in range(count)),
    }[workload]
    # Ray's sockets go here, and the path of one may have only 107 bytes.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=256 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        for _ in range(runs):
            print(f"job-finished {run():.6f} {cpu_seconds():.3f}", flush=True)
        ray.shutdown()


if __name__ == "__main__":
    main()
