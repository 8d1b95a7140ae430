"""Runs each test once for each chosen conformance worker."""

import contextlib
import shlex

import pytest

pytest.register_assert_rewrite("driver")

from driver import Gate, Program  # noqa: E402
from harness.commands import REPOSITORY  # noqa: E402
from harness.sdk import Network  # noqa: E402

SDKS = {run.parts[-3]: run for run in sorted(REPOSITORY.glob("clients/*/conformance/run"))}


def pytest_addoption(parser):
    group = parser.getgroup("conformance")
    group.addoption("--sdk", action="append", choices=list(SDKS), help="by default, all of them")
    group.addoption("--worker", metavar="COMMAND", help="a conformance worker of your own")


def pytest_generate_tests(metafunc):
    own = metafunc.config.getoption("worker")
    names = metafunc.config.getoption("sdk") or ([] if own else SDKS)
    commands = {name: [SDKS[name]] for name in names} | ({"own": shlex.split(own)} if own else {})
    metafunc.parametrize("command", commands.values(), ids=commands)


@pytest.fixture
def launch(rig, command):
    """Starts the worker. A keyword `a_b` sets CONFORMANCE_A_B, and `client` the ACKGATE_ ones."""
    programs = []

    def launch(target, mode="work", client=None, **settings) -> Program:
        client = {"server": target.address} | (client or {})
        programs.append(Program(rig.process("worker"), command, client, {"mode": mode} | settings))
        return programs[-1]

    yield launch
    for program in programs:
        program.check()


@pytest.fixture
def gate(tmp_path) -> Gate:
    return Gate(tmp_path / "gate")


@pytest.fixture
def network_to():
    with contextlib.ExitStack() as stack:
        yield lambda gateway: stack.enter_context(contextlib.closing(Network(gateway)))
