"""Exit codes, and finding the gateway."""

import re

import pytest
from harness.commands import ackgate

CLIENT_COMMANDS = [
    "status",
    "publish orders.1 x",
    "reset billing --dedupe --yes",
    "dead list billing",
    "dead show billing --seq 1",
]


@pytest.fixture
def nobody(rig) -> str:
    """An address of this test's own, on which nothing listens."""
    return f"127.0.0.1:{rig.ports.claim()}"


def test_help_and_version_succeed():
    commands = re.findall(r"^  ([a-z]+) ", ackgate("--help").stdout, re.MULTILINE)
    assert set(commands) >= {"serve", "dev", "check", "publish", "status", "reset", "dead"}
    assert re.fullmatch(r"ackgate \d+\.\d+\.\d+\n", ackgate("--version").stdout)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("", "Usage"),
        ("stauts", "'status'"),
        ("check", "--config"),
        ("publish", "<SUBJECT>"),
        ("publish orders.1 x --delay 5", '"5s"'),
        ("publish orders.1 x --header plain", "NAME:VALUE"),
        ("publish orders.1 x --jsonl", "--jsonl"),
        ("publish orders.1 --jsonl --id a", "--id"),
        ("publish orders.1 x --id-from event_id", "json:/"),
        ("reset billing", "--dedupe"),
        ("reset billing --dedupe --key a", "--versions"),
        ("dead show billing", "--seq"),
        ("dead show billing --id a --seq 1", "--seq"),
        ("dead show billing --id a --payload --json", "--payload"),
        ("dead list billing --limit 0", "--limit"),
    ],
)
def test_wrong_usage_exits_with_2(nobody, words, hint):
    done = ackgate(*words.split(), code=2, ACKGATE_SERVER=nobody)
    assert hint in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize("words", CLIENT_COMMANDS)
def test_with_no_gateway_a_command_says_where_it_looked(nobody, words):
    done = ackgate(*words.split(), "--json", code=1, ACKGATE_SERVER=nobody)
    assert done.stderr.startswith(f"error: cannot reach the gateway at {nobody}: ")
    assert "--server" in done.stderr
    assert done.stdout == ""


def test_the_flag_wins_over_the_variable(orders, serve, nobody):
    address = serve().address
    assert "billing" in ackgate("status", ACKGATE_SERVER=address).stdout
    for server in (address, f"http://{address}"):
        assert "billing" in ackgate("status", "--server", server, ACKGATE_SERVER=nobody).stdout


def test_the_http_port_is_told_from_the_grpc_port(orders, serve):
    address = serve().http_address
    stderr = ackgate("status", "--server", address, code=1).stderr
    assert address in stderr
    assert "gRPC" in stderr


def test_an_unknown_subscription_is_named(orders, serve):
    gateway = serve()
    for words in ("status x", "reset x --ledger", "dead list x", "dead show x --seq 1"):
        stderr = gateway.cli(*words.split(), code=1).stderr
        assert stderr == b'error: there is no subscription named "x"\n'


@pytest.mark.parametrize("command", ["serve", "dev", "check"])
@pytest.mark.parametrize("flag", ["--token", "--ca-file"])
def test_a_server_refuses_a_clients_flag(tmp_path, command, flag):
    refused = ackgate(command, "--config", "missing.toml", flag, "x", code=2, cwd=tmp_path)
    assert flag in refused.stderr and "[tokens]" in refused.stderr
