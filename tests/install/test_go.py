"""The Go module, installed into an empty project outside the checkout."""

import re
from pathlib import Path

import pytest
from checkout import run, snapshot

REMOTE = "github.com/ackgate/ackgate"
MODULE = f"{REMOTE}/clients/go"


def tagged_release(source, project):
    """Go makes the module's archive from the tag, as for a release. Git finds it on this disk."""
    run("git", "tag", "clients/go/v0.2.0", cwd=source)
    cache, proxy = run("go", "env", "GOMODCACHE", "GOPROXY", cwd=project).split()
    env = {
        # A cache of its own, so that this version stays out of the user's.
        "GOMODCACHE": str(project.parent / "modules"),
        "GOFLAGS": "-modcacherw",
        "GOPROXY": f"{Path(cache, 'cache/download').as_uri()},{proxy}",
        "GOPRIVATE": REMOTE,
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{source.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": f"https://{REMOTE}",
    }
    run("go", "mod", "edit", f"-require={MODULE}@v0.2.0", cwd=project)
    return env


def clone(source, project):
    run("go", "mod", "edit", f"-replace={MODULE}={source}/clients/go", cwd=project)
    return {}


@pytest.mark.parametrize("install", [tagged_release, clone])
def test_it_runs_the_readmes_worker(rig, orders, serve, tmp_path, install):
    source = snapshot(tmp_path / "source")
    project = tmp_path / "project"
    project.mkdir()
    readme = (source / "clients/go/README.md").read_text()
    (project / "main.go").write_text(re.search(r"```go\n(.*?)```", readme, re.DOTALL)[1])
    run("go", "mod", "init", "billing", cwd=project)
    env = install(source, project)
    run("go", "mod", "tidy", cwd=project, **env)
    run("go", "build", cwd=project, **env)
    installed = run("go", "list", "-m", "-f", "{{.Dir}}", MODULE, cwd=project, **env)
    assert Path(installed.strip(), "LICENSE").is_file()

    gateway = serve()
    worker = rig.process("worker")
    worker.env["ACKGATE_SERVER"] = gateway.address
    worker.spawn(project / "billing")
    orders.publish({"amount": 5}, id="order-1")
    orders.publish(b"", id="order-2")
    gateway.wait_counts(succeeded=1, dead=1)
    assert worker.terminate() == 0
    assert "charging order-1\n" in worker.output()
