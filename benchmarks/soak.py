"""The long soak: `scripts/benchmark soak [FAULTS [SEED]]`."""

import sys
from contextlib import closing

from benchmarks.measure import scratch
from lab.control_plane import ControlPlane
from lab.soak import Soak

faults, seed = (int(word) for word in (*sys.argv[1:], *("1000", "7")[len(sys.argv) - 1 :]))
with scratch() as folder, ControlPlane(folder / "cluster") as plane:
    plane.load_plain_cluster()
    with closing(Soak(plane, folder, seed)) as soak:
        soak.run(faults)
        soak.converge()
print(*(f"{count:6} {name}" for name, count in soak.done.most_common()), sep="\n")
print("why `up` failed:", *soak.pulumi_errors, sep="\n  ")
print(f"{len(soak.violations)} violations, counting any failure to converge", *soak.violations[:20], sep="\n  ")
raise SystemExit(bool(soak.violations))
