"""What the benchmarks share."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lab.control_plane import ControlPlane

# A child's peak memory starts from its parent's, so commands are started from a small Python of their own.
_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss / (1024 if sys.platform == "linux" else 1024**2))
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def process(command: Sequence[object], runs: int = 1) -> Cost:
    """A whole process, start to exit: the median of some runs."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    results = [subprocess.run(launch, check=True, stdout=subprocess.PIPE).stdout.split() for _ in range(runs)]
    return Cost(*(statistics.median(map(float, column)) for column in zip(*results, strict=True)))


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def ratio(what: str, ours: float, baseline: float, most: float, unit: str = "s") -> None:
    verdict = "met" if ours <= most * baseline else "MISSED"
    print(
        f"{what}: {ours:.2f} {unit} against {baseline:.2f} {unit},",
        f"{ours / baseline:.3f} times; at most {most:g}: {verdict}",
        flush=True,
    )


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="podfence-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def cluster(folder: Path) -> Iterator[ControlPlane]:
    with ControlPlane(folder / "cluster", collectors=False) as plane:
        plane.load_plain_cluster()
        yield plane


def tenants(folder: Path, count: int, grace: str = "5m") -> Path:
    """A stack file of generic control planes."""
    planes = [{"name": f"tenant-{number:04}"} for number in range(count)]
    config = {"podfence:controlPlanes": planes, "podfence:cluster": {"apiServer": {"grace": grace}}}
    (path := folder / f"Pulumi.tenants-{count}.yaml").write_text(json.dumps({"config": config}))
    return path
