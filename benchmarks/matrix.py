"""`podfence matrix` against network-config-analyzer, whole process against whole process."""

import json

import yaml

from benchmarks.measure import process, ratio, scratch
from lab import generate, toolchain
from lab.processes import PODFENCE

with scratch() as folder:
    for count in (100, 1000):
        (folder / f"{count}.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(generate.shop(count)))))
    small, large = (process([*PODFENCE, "matrix", "-m", folder / f"{count}.yaml"], 3) for count in (100, 1000))
    theirs = process([toolchain.nca(), "--connectivity", "-r", folder / "100.yaml", "-o", "txt_no_fw_rules"], 3)
ratio("100 namespaces", small.seconds, theirs.seconds, 1 / 20)
ratio("1,000 namespaces against its 100", large.seconds, theirs.seconds, 1)
ratio("memory at 1,000 namespaces", large.megabytes, 500, 1, "MB")
