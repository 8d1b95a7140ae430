"""The Python package, installed into an empty environment outside the checkout."""

import re
import sys

import pytest
from checkout import run, snapshot
from harness.commands import REPOSITORY

PROGRAM = """
import importlib.resources, sys
import ackgate, ackgate.testing

assert ackgate.__file__.startswith(sys.prefix), ackgate.__file__
for name in ("py.typed", "v1/worker_pb2.pyi"):
    assert importlib.resources.files("ackgate").joinpath(name).is_file(), name
assert ackgate.testing.run(print, ackgate.testing.message()).verdict == "ack"

with ackgate.Publisher() as publisher:
    publisher.publish("orders.2.placed", "{}")
"""


def wheel(source, folder):
    """Built from the source archive, as a release is, so that a file missing from either shows."""
    run(sys.executable, "-m", "build", "--outdir", "dist", source / "clients/python", cwd=folder)
    (built,) = folder.glob("dist/*.whl")
    return [built]


def git_url(source, _folder):
    return [f"git+{source.as_uri()}#subdirectory=clients/python"]


def oldest_dependencies(source, _folder):
    project = source / "clients/python"
    floors = re.findall(r'"(grpcio|protobuf)>=([\d.]+)"', (project / "pyproject.toml").read_text())
    assert len(floors) == 2
    return [project, *(f"{name}=={floor}.*" for name, floor in floors)]


@pytest.mark.parametrize("requirements", [wheel, git_url, oldest_dependencies])
def test_it_runs_the_readmes_code(rig, orders, serve, tmp_path, requirements):
    source = snapshot(tmp_path / "source")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", *requirements(source, tmp_path), cwd=tmp_path)

    gateway = serve()
    run(python, "-I", "-c", PROGRAM, cwd=tmp_path, ACKGATE_SERVER=gateway.address)
    readme = (REPOSITORY / "clients/python/README.md").read_text()
    readme = readme.replace("localhost:7420", gateway.address)
    working, publishing = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    run(python, "-I", "-c", publishing, cwd=tmp_path)
    worker = rig.process("worker")
    worker.spawn(python, "-I", "-c", working)

    gateway.wait_counts(succeeded=1, dead=1)
    assert worker.terminate() == 0
    assert worker.output() == "charging 5\n"
