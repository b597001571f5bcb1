"""Real control planes, DNS servers, Pulumi and packets on one machine, for the demo, the tests and the benchmarks."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
