"""Runs the commands of docs/runbook.md as written, and does between them what its text says."""

import json
import re
import subprocess
from collections.abc import Iterator

import pytest
from harness import PATIENCE, ack, eventually, nak, terminate
from harness.commands import REPOSITORY
from harness.docs import shell
from harness.repairs import VERSIONED, dead_ids, event, publish_ids

TEXT = (REPOSITORY / "docs/runbook.md").read_text()
SECTIONS = {
    section.partition("\n")[0]: re.findall(r"^```\w+\n(.*?)^```$", section, re.M | re.S)
    for section in TEXT.split("\n## ")[1:]
}
POISON, OUTAGE, FORTY, CACHE = SECTIONS


class Operator:
    """Goes through the blocks of a section in order."""

    def __init__(self, folder) -> None:
        self.folder = folder
        self.blocks: list[str] = []

    def begin(self, section: str, gateway) -> None:
        self.blocks, self._server = list(SECTIONS[section]), gateway.address

    def script(self, line: str) -> dict:
        arguments = shell(line, self.folder)
        arguments["env"]["ACKGATE_SERVER"] = self._server
        return arguments

    def step(self, repair_id: str = "") -> list[str]:
        """Runs the next block, agrees when asked, and returns each command's output."""
        outputs = []
        for line in self.blocks.pop(0).replace("REPAIR_ID", repair_id).splitlines():
            done = subprocess.run(
                **self.script(line), input="y\n", capture_output=True, text=True, timeout=PATIENCE
            )
            assert done.returncode == 0, (line, done.stderr)
            outputs.append(done.stdout)
        return outputs


@pytest.fixture
def operator(tmp_path) -> Iterator[Operator]:
    operator = Operator(tmp_path)
    yield operator
    assert operator.blocks == [], "these blocks were not run"


def test_a_poison_message(orders, serve, operator):
    gateway = serve(key="json:/customer", ordered=True, backoff=["1h"])
    operator.begin(POISON, gateway)
    old = gateway.worker(lambda d: nak("bad amount") if b"ten" in d.payload else ack())
    orders.publish({"customer": "customer-7", "amount": "ten"}, id="order-17")
    orders.publish({"customer": "customer-7", "amount": 5}, id="order-18")
    gateway.wait_status(waiting=2)

    for output in operator.step():
        assert "bad amount" in output and "behind order-17" in output
    operator.step()
    gateway.wait_counts(succeeded=1, dead=1)
    operator.step()
    assert json.loads((operator.folder / "order-17.json").read_text())["amount"] == "ten"

    old.leave()
    fixed = gateway.worker(lambda _: ack())
    operator.step()
    assert (fixed.ids, dead_ids(gateway)) == (["order-17"], [])


def test_a_providers_outage(orders, serve, operator):
    gateway = serve(backoff=["1h"], max_attempts=2)
    operator.begin(OUTAGE, gateway)
    failing = gateway.worker(lambda d: terminate("no amount") if d.id == "bad" else nak("HTTP 503"))
    orders.publish(id="bad")
    publish_ids(orders, 10)
    gateway.wait_status(waiting=10, dead=1)
    gateway.cli("retry", "billing", "--all", "--yes")
    orders.fill(5)
    gateway.wait_status(waiting=5, dead=11)

    waiting, _ = operator.step()
    assert waiting.count("HTTP 503") == 5
    orders.fill(3)
    gateway.wait_status(state="paused", demand=3)
    failing.leave()

    gateway.worker(lambda _: ack())
    operator.step()
    gateway.wait_counts(succeeded=8, dead=11)
    groups, plan, result = operator.step()
    assert re.search(r"^10 +attempts_exhausted .* HTTP 503$", groups, re.M)
    assert "10 would run" in plan and "10 = 10 succeeded" in result
    assert dead_ids(gateway) == ["bad"]


def test_repairing_forty_known_events(rig, orders, serve, operator):
    gateway = serve()
    operator.begin(FORTY, gateway)
    old = gateway.worker(lambda _: ack(), handler_version="v7")
    publish_ids(orders, 100)
    gateway.wait_counts(succeeded=100)
    ids = sorted(f"e{n}" for n in range(2, 82, 2))
    (operator.folder / "ids.csv").write_text("\r\n".join(["\ufeffEvent ID", *ids, ""]))

    (operator.folder / "sandbox.toml").write_text(operator.blocks.pop(0))
    operator.step()
    charge = operator.folder / "charge"
    charge.write_text('#!/bin/sh\necho "$ACKGATE_MESSAGE_ID" >> charged"$1"\n')
    charge.chmod(0o755)
    with subprocess.Popen(**operator.script("exec " + operator.blocks.pop(0))) as trial:
        try:
            operator.step()
        finally:
            trial.terminate()
    assert sorted((operator.folder / "charged--test-database").read_text().split()) == ids
    assert len(old.deliveries) == 100

    old.leave()
    fixed = gateway.worker(lambda _: ack(), handler_version="v8")
    workers, plan, result = operator.step()
    assert ("v8" in workers, "v7" in workers, "40 would run" in plan) == (True, False, True)
    assert sorted(fixed.ids) == ids

    report, audit, _ = operator.step(re.search(r"billing-[0-9a-f]{12}", result)[0])
    assert "40 = 40 succeeded + " in report and "not found" not in report
    assert re.search(r"^handler versions +v8$", report, re.M)
    assert re.search("wrong VAT in v7 +finished: 40 matched, 40 succeeded", audit)
    eventually(lambda: [status["name"] for status in gateway.statuses()] == ["billing"])


def test_rebuilding_a_flushed_cache(rig, nats, orders, operator):
    config = {"subscriptions": {"cache": {"stream": "ORDERS", **VERSIONED}}}
    gateway = rig.gateway(nats, config).start()
    operator.begin(CACHE, gateway)
    cache = {}

    def store(delivery):
        cache[delivery.key] = delivery.version
        return ack()

    gateway.worker(store, subscription="cache")
    updates = [event(f"{key}{version}", key, version) for version in (1, 5, 3) for key in "abc"]
    orders.publish_all(map(orders.message, updates))
    gateway.wait_status("cache", received=9, open=0)
    cache.clear()

    plan, result = operator.step()
    assert "3 would run" in plan and "9 = 3 succeeded + 0 duplicate + 6 stale" in result
    assert cache == dict.fromkeys("abc", 5)
