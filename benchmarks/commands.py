"""Start-up, and how `render` grows."""

import sys
from pathlib import Path

from benchmarks.measure import cluster, process, ratio, scratch, tenants
from lab import ROOT

podfence = Path(sys.executable).with_name("podfence")
baseline = process([sys.executable, "-c", "import pulumi"], 11).seconds
ratio("podfence --help", process([podfence, "--help"], 11).seconds, baseline, 1)
dev = [podfence, "render", "-f", ROOT / "stacks/Pulumi.dev.yaml", "--facts", ROOT / "docs/facts.json"]
ratio("render --facts of the dev stack", process(dev, 11).seconds, baseline, 2)
with scratch() as folder, cluster(folder) as plane:
    small, large = (
        process([podfence, "render", "-f", tenants(folder, n), "--kubeconfig", plane.kubeconfig], 3)
        for n in (100, 1000)
    )
ratio("render of 1,000 control planes, time", large.seconds, small.seconds, 10)
ratio("render of 1,000 control planes, memory", large.megabytes, small.megabytes, 10, "MB")
