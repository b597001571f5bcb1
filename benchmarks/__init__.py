"""Each module times podfence beside a baseline, in one run, and prints the ratios. docs/performance.md has them."""
