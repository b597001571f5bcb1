"""The package as a stranger gets it."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from lab import ROOT, toolchain
from tests.helpers import allowed, only, podfence

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PROGRAM = """
import pulumi_podfence as podfence

assert "site-packages" in podfence.__file__
egress = [podfence.Egress("apiServer")]
podfence.WorkerPool("agents", {"namespace": "default", "pods": {"app": "agent"}, "egress": egress})
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel, with the lowest dependencies", "git"])
def test_an_installed_copy_deploys_a_users_own_program(plane, project, tmp_path, way):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "components", source / "components", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if way == "git":
        git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.test")
        run(*git, "init"), run(*git, "add", "."), run(*git, "commit", "-m", "Copy")
        wanted = [f"git+{source.as_uri()}"]
    else:
        run(sys.executable, "-m", "build", "--wheel", source)
        (wheel,) = (source / "dist").iterdir()
        shipped = {f"pulumi_podfence/{name}" for name in ("py.typed", "pulumi-plugin.json", "analysis/graph.html")}
        assert shipped <= set(zipfile.ZipFile(wheel).namelist())
        wanted = [wheel, *(re.sub(r">=([^,]+).*", r"==\1", item) for item in PROJECT["dependencies"])]
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/podfence"
    run(python, "-m", "pip", "install", "--no-compile", *wanted)

    project(program=PROGRAM, python=python).up()
    assert allowed(only(plane.policies())) == {"192.0.2.10", "10.96.0.1"}
    assert "no drift" in run(command, "drift", "check", cwd=tmp_path)
    assert PROJECT["version"] in run(command, "--version")
    prod = ("render", "-f", ROOT / "stacks/Pulumi.prod.yaml", "--facts", ROOT / "docs/facts.json")
    assert run(command, *prod) == podfence(*prod).stdout


def test_the_workflows_pass_actionlint():
    workflows = [*(ROOT / ".github/workflows").iterdir(), ROOT / "docs/examples/drift-workflow.yaml"]
    assert run(toolchain.actionlint(), *workflows) == "" and len(workflows) == 4


def test_bash_completes_commands():
    script = 'eval "$(podfence completion bash)"; COMP_WORDS=(podfence drift w); COMP_CWORD=2'
    assert run("bash", "-c", f'{script}; _podfence_completion podfence; echo "$COMPREPLY"') == "watch\n"


def test_help_imports_neither_pulumi_nor_the_models():
    imported = run(sys.executable, "-c", "import sys, pulumi_podfence.cli; print(*sys.modules)").split()
    assert not {"pulumi", "pydantic", "kubernetes", "yaml"} & set(imported)
