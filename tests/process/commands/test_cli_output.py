"""What comes from messages and workers is shown as text, and payloads stay out of the log."""

import json
import re
import unicodedata

import pytest
from harness import ack, eventually, terminate
from harness.gateway import binary

# Colour, a window title, a bell, a return, a one-byte CSI, a delete and a change of direction.
CONTROLS = "\x1b[31m\x1b]0;title\x07\r\x9b2J\x7f\u202e\nsecond-line"
SECRET = "4111-1111-1111-1111"


def assert_plain(output: str) -> None:
    obeyed = {c for c in output if unicodedata.category(c) in ("Cc", "Cf")}
    assert obeyed <= {"\n"}
    assert "\nsecond-line" not in output


def start_with_log(rig, nats, log_format):
    """The harness reads a JSON log, so this starts the gateway itself."""
    gateway = rig.gateway(nats, "")
    (gateway.folder / "ackgate.toml").write_text(
        '[subscriptions.billing]\nstream = "ORDERS"\n'
        'id = "json:/id"\nkey = "json:/key"\nversion = "json:/version"\n'
    )
    gateway.spawn(
        *(binary(), "serve", "--config", "ackgate.toml", "--nats-url", nats.url),
        *("--listen", gateway.address, "--http-listen", gateway.http_address),
        *("--log-format", log_format, "--log-level", "debug"),
    )
    eventually(lambda: "listening" in gateway.output() and gateway.is_ready())
    return gateway


def meet_odd_text(gateway, orders):
    """Leads to a success, a duplicate, a stale version, two dead letters and a lost worker."""

    def publish(id, version):
        order = {"id": id + CONTROLS, "key": CONTROLS, "version": version, "card": SECRET}
        payload = json.dumps(order, ensure_ascii=False)
        orders.publish(payload, subject="orders.\x1b[31m", headers={"Note": "\x1b[31m" + SECRET})

    def handle(delivery):
        return terminate(CONTROLS + SECRET) if delivery.id.startswith("bad") else ack()

    publish("good", 2)
    names = {"worker_name": CONTROLS, "handler_version": CONTROLS}
    lost = gateway.worker(**names)
    lost.take()
    lost.close()
    gateway.worker(handle, **names)
    gateway.wait_counts(succeeded=1)
    for id, version in (("good", 2), ("old", 1), ("bad", 3), ("invalid", SECRET)):
        publish(id, version)
    gateway.wait_counts(succeeded=1, duplicate=1, stale=1, dead=2)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_log_has_no_controls_and_no_payloads(rig, nats, orders, log_format):
    gateway = start_with_log(rig, nats, log_format)
    meet_odd_text(gateway, orders)
    assert gateway.terminate() == 0

    log = (gateway.folder / "output.log").read_bytes().decode()
    for event in ("lost a worker", "a duplicate", "a stale version", "stored a dead letter"):
        assert re.search(f"{event}.*second-line", log)
    assert SECRET not in log
    if log_format == "text":
        assert_plain(log)
    else:
        assert len(gateway.log()) == log.count("\n")


def test_commands_show_controls_as_text(rig, nats, orders):
    gateway = start_with_log(rig, nats, "text")
    meet_odd_text(gateway, orders)

    for words in (("list", "billing"), ("show", "billing", "--seq", 4)):
        for flags in ((), ("--json",)):
            output = gateway.cli("dead", *words, *flags).stdout.decode()
            assert "second-line" in output
            assert_plain(output)
    (letter,) = gateway.cli_json("dead", "show", "billing", "--id", "bad" + CONTROLS)
    assert (letter["key"], letter["reason"]) == (CONTROLS, CONTROLS + SECRET)
    assert_plain(gateway.cli("status", CONTROLS, code=1).stderr.decode())
