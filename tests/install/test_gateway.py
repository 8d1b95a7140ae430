"""The gateway, installed by cargo outside the checkout.

Both installs build in one folder, which is kept: `install` under CARGO_TARGET_DIR or target/.
INSTALL_CARGO_FLAGS is added to `cargo install`; `--debug` makes it much quicker.
"""

import os
import shlex
import sys
import tarfile

import pytest
from checkout import run, snapshot
from harness.commands import REPOSITORY

TARGET_DIR = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "install"
# Seconds. A release build from nothing, on a small machine.
BUILD_PATIENCE = 3600

pytestmark = pytest.mark.timeout(2 * BUILD_PATIENCE)


def cargo(*words, cwd):
    return run("cargo", *words, cwd=cwd, timeout=BUILD_PATIENCE, CARGO_TARGET_DIR=str(TARGET_DIR))


def git_url(source, _folder):
    return ["--git", source.as_uri(), "ackgate"]


def packaged_crate(source, folder):
    for old in TARGET_DIR.glob("package/*.crate"):
        old.unlink()
    # The install is the verification.
    cargo("package", "--locked", "--no-verify", cwd=source)
    (crate,) = TARGET_DIR.glob("package/*.crate")
    with tarfile.open(crate) as archive:
        archive.extractall(folder, filter="data")
    unpacked = folder / crate.stem
    # A crate's files have a fixed time, by which cargo would take an older build for fresh.
    for file in unpacked.rglob("*"):
        file.touch()
    return ["--path", unpacked]


@pytest.mark.parametrize("origin", [git_url, packaged_crate])
def test_it_serves_a_worker(rig, orders, serve, tmp_path, monkeypatch, origin):
    where = origin(snapshot(tmp_path / "source"), tmp_path)
    flags = shlex.split(os.environ.get("INSTALL_CARGO_FLAGS", ""))
    cargo("install", "--locked", "--root", tmp_path / "root", *flags, *where, cwd=tmp_path)
    assert [program.name for program in (tmp_path / "root/bin").iterdir()] == ["ackgate"]
    monkeypatch.setenv("ACKGATE_BIN", str(tmp_path / "root/bin/ackgate"))

    gateway = serve()
    gateway.cli("publish", "orders.1.placed", "{}", "--id", "order-1")
    worker = rig.process("worker")
    example = REPOSITORY / "clients/python/examples/plain_stubs.py"
    worker.spawn(sys.executable, example, gateway.address, "billing")
    gateway.wait_counts(succeeded=1)
    assert worker.output() == "order-1\n"
    assert gateway.terminate() == 0
