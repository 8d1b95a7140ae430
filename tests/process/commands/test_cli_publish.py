"""`ackgate publish`."""

import json
import subprocess
import time

import pytest
from harness import PATIENCE
from harness.gateway import binary


@pytest.fixture
def orders(js):
    """With JetStream's usual duplicate window."""
    return js.stream("ORDERS").create(duplicate_window=120 * 10**9)


@pytest.fixture
def gateway(orders, serve):
    return serve()


def test_an_id_makes_it_safe_to_repeat(gateway, orders):
    words = ("publish", "orders.1", "café", "--id", "a")
    assert gateway.cli(*words).stdout == b"Stored in ORDERS as sequence 1.\n"
    assert gateway.cli(*words).stdout == b"ORDERS has this id already, as sequence 1.\n"
    assert gateway.cli_json(*words) == [{"stream": "ORDERS", "sequence": 1, "duplicate": True}]
    assert (orders.get(1).subject, orders.get(1).payload) == ("orders.1", "café".encode())


def test_headers_and_a_delay_reach_the_worker(gateway):
    worker = gateway.worker()
    headers = ("--header", "Tag: a=b", "-H", "Tag=c:d", "--header", "Empty:")
    began = time.monotonic()
    gateway.cli("publish", "orders.1", "-5", *headers, "--delay", "500ms")

    delivery = worker.take()
    ours = [(h.name, h.value) for h in delivery.headers if h.name in ("Tag", "Empty")]
    assert ours == [("Empty", ""), ("Tag", "a=b"), ("Tag", "c:d")]
    assert delivery.payload == b"-5"
    assert delivery.arrived - began >= 0.5


def test_standard_input_is_stored_byte_for_byte(gateway, orders):
    payloads = [b"\xef\xbb\xbf" + bytes(range(256)) * 1000 + b"\r\n", b""]
    for sequence, payload in enumerate(payloads, 1):
        gateway.cli("publish", "orders.1", stdin=payload)
        assert orders.get(sequence).payload == payload


def test_a_refusal_says_why(gateway, orders):
    refusals = [
        (["nowhere", "x"], b"", b"no stream takes"),
        (["orders.*", "x"], b"", b"wildcard"),
        (["orders.1", "x", "-H", "Nats-Rollup: all"], b"", b"Nats-Rollup"),
        (["orders.1", "x", "--id-from", "json:/id"], b"", b"not JSON"),
        (["orders.1"], bytes(2 << 20), b"max_payload"),
        (["orders.1"], bytes(17 << 20), b"15 MiB"),
    ]
    for words, stdin, reason in refusals:
        assert reason in gateway.cli("publish", *words, stdin=stdin, code=1).stderr
    assert orders.state()["messages"] == 0


def test_lines_are_stored_in_order_and_once(gateway, orders):
    lines = [json.dumps({"id": n}).encode() for n in range(2500)]
    words = ("publish", "orders.1", "--jsonl", "--id-from", "json:/id")
    assert gateway.cli(*words, stdin=b"\n".join(lines[:1500])).stdout == b"Stored 1500 messages.\n"
    again = gateway.cli(*words, stdin=b"\n".join(lines)).stdout
    assert again == b"Stored 1000 messages; the stream had 1500 more already.\n"
    for sequence in (1, 1000, 1001, 2500):
        assert orders.get(sequence).payload == lines[sequence - 1]
    assert b"Nats-Msg-Id: 2499\r\n" in orders.get(2500).headers


def test_lines_from_windows_read_as_clean_ones(gateway, orders):
    text = '\ufeff{"n": 1.50}\r\n\r\n  \r\n"é"\r\n'
    done = gateway.cli("publish", "orders.1", "--jsonl", "--json", stdin=text.encode())
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(result["line"], result["sequence"]) for result in results] == [(1, 1), (4, 2)]
    assert [orders.get(n).payload.decode() for n in (1, 2)] == ['{"n": 1.50}', '"é"']


@pytest.mark.parametrize(
    ("line", "reason"),
    [(b'{"id": 3,}', "not JSON at column"), (b'"\xe9"', "UTF-8"), (b"{}", "--id-from")],
)
def test_a_bad_line_is_named_and_nothing_after_it_is_stored(gateway, orders, line, reason):
    stdin = b'{"id": 1}\n{"id": 2}\n%s\n{"id": 4}\n' % line
    words = ("publish", "orders.1", "--jsonl", "--id-from", "json:/id")
    stderr = gateway.cli(*words, stdin=stdin, code=1).stderr.decode()
    assert stderr.startswith("error: stopped at line 3: ")
    assert reason in stderr
    assert stderr.endswith("Stored 2 messages.\n")
    assert orders.state()["messages"] == 2


def test_a_line_that_the_gateway_refuses_is_named(gateway, orders):
    stdin = b'{"id": "a"}\n{"id": "b"}\n{"id": "c\\nd"}\n{"id": "e"}\n'
    words = ("publish", "orders.1", "--jsonl", "--id-from", "json:/id")
    stderr = gateway.cli(*words, stdin=stdin, code=1).stderr.decode()
    assert stderr.startswith("error: stopped at line 3: ")
    assert orders.state()["messages"] == 2


def test_a_malformed_subject_stops_lines_at_once(gateway):
    stderr = gateway.cli("publish", "orders.*", "--jsonl", stdin=b"{}\n", code=1).stderr
    assert b"line 1: " in stderr
    assert b"wildcard" in stderr


def test_a_line_does_not_wait_for_the_next(gateway, orders):
    command = [binary(), "publish", "orders.1", "--jsonl", "--server", gateway.address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=gateway.env, **pipes) as process:
        process.stdin.write(b'{"n": 1}\n{"n"')
        process.stdin.flush()
        orders.wait_state(messages=1)
        assert process.communicate(b": 2}\n", PATIENCE)[0] == b"Stored 2 messages.\n"


def test_a_delay_that_outlasts_the_stream_gets_a_warning(gateway, js):
    brief = js.stream("BRIEF").create(max_age=3600 * 10**9)
    warning = b"longer than the max_age of stream BRIEF (1h)"

    assert gateway.cli("publish", "brief.a", "1", "--delay", "59m").stderr == b""
    assert gateway.cli("publish", "orders.a", "1", "--delay", "7d").stderr == b""
    for flags in (["--delay", "61m"], ["--header", "ackgate-not-before:2200-01-01T00:00:00Z"]):
        done = gateway.cli("publish", "brief.a", "1", *flags, "--json")
        assert warning in done.stderr
        assert warning.decode() in json.loads(done.stdout)["warning"]
    lines = gateway.cli("publish", "brief.a", "--jsonl", "--delay", "2h", stdin=b"1\n2\n")
    assert lines.stderr.count(warning) == 1
    assert brief.state()["messages"] == 5
