"""The full samples of the comparisons with network-config-analyzer and with real packets."""

from benchmarks.measure import scratch
from lab import agreement
from lab.node import running_node

tallies = {"network-config-analyzer, 200 clusters": agreement.with_nca(range(200))}
with scratch() as folder, running_node(folder) as node:
    tallies["real packets, 30 sets of policies"] = agreement.with_packets(node, range(30), 100)
for name, tally in tallies.items():
    print(
        f"{name}: {tally.open} open, {tally.closed} closed, {len(tally.disagreements)} disagreements",
        *tally.disagreements[:20],
        sep="\n  ",
    )
raise SystemExit(any(tally.disagreements for tally in tallies.values()))
