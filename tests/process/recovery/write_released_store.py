"""Writes fixtures/VERSION with the binary at ACKGATE_BIN. `make release-fixtures` runs it.

Use the oldest nats-server that is supported: later ones can restore its backup.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

from harness import Delivery, Gateway, Rig, Stream, ack, eventually, nak, terminate
from harness.commands import ackgate
from harness.worker import Verdict
from released_store import FIXTURES, LARGE, SOURCE, WORKER, save, write_json

CENTURY = 36_500 * 86_400
# `billing` forgets nothing by the calendar. `sandbox` has each other key, in its other form.
SUBSCRIPTIONS = """
[subscriptions.billing]
stream = "ORDERS"
subjects = ["orders.*.placed"]
key = "subject:2"
version = "json:/version"
ordered = true
dedupe_window = "36500d"
max_delay = "36500d"
max_attempts = "unlimited"

[subscriptions.sandbox]
stream = "ORDERS"
live = false
start = 2020-01-02T03:04:05Z
timeout = "1500ms"
max_in_flight = 2
max_waiting = 3
max_attempts = 4
max_losses = 6
backoff = ["1s", "1h"]
id = { all = ["header:Source", { first = ["json:/a~1b", "sequence"] }] }
dedupe_window = "off"
dedupe_max_ids = 7
key = "subject"
version = "sequence"
version_retention = "30d"
max_keys = 8
dead_letter = { payload = false, headers = false, max_age = "7d", max_bytes = "1MiB" }
"""


class Story:
    def __init__(self, orders: Stream, gateway: Gateway) -> None:
        self.orders, self.gateway = orders, gateway
        self.worker = gateway.worker(worker_name="writer", handler_version="v1", **WORKER)

    def publish(self, id: str, key: str = "", version: int = 1, **message) -> None:
        payload = message.pop("payload", {"version": version})
        self.orders.publish(payload, id=id, subject=f"orders.{key or id}.placed", **message)

    def answer(self, id: str, verdict: Verdict) -> Delivery:
        delivery = self.worker.take()
        assert delivery.id == id
        self.worker.answer(delivery, verdict)
        self.worker.sync()
        return delivery

    def run(self, id: str, verdict: Verdict, **message) -> None:
        self.publish(id, **message)
        self.answer(id, verdict)

    def repair(self, *command: str, ids: list[str]) -> str:
        chosen = [word for id in ids for word in ("--id", id)]
        return self.gateway.cli_json(*command, "billing", *chosen, "--yes")[-1]["id"]

    def endings(self) -> None:
        self.run("done", ack(), key="a", version=5)
        self.publish("done", key="a", version=5)
        self.publish("older", key="a", version=4)
        for dead, id in enumerate(("twice", "slow", "unread", "fixed", "broken"), 1):
            self.run(id, terminate(f"{id} is refused"))
            self.gateway.wait_status(dead=dead)
        self.run("twice", ack())
        self.run("large", terminate("too long"), payload=LARGE, headers=b"B: 1\r\nA:2\r\nB: 3\r\n")
        self.gateway.wait_status(dead=6)
        self.publish("invalid", payload=b"\xff no JSON")
        self.gateway.wait_counts(succeeded=2, duplicate=1, stale=1, dead=7)

    def finished_repair(self) -> str:
        id = self.repair("replay", "--note", "after the fix", ids=["done", "fixed", "broken"])
        self.answer("fixed", ack())
        self.answer("broken", terminate("it is refused in another way"))
        eventually(lambda: self.gateway.cli_json("repairs", "show", id)[0]["state"] == "finished")
        return id

    def running_repair(self) -> str:
        """One message has its row and one is open. The rate keeps the third from being admitted."""
        id = self.repair("dead", "redrive", "--rate", "0.001", ids=["twice", "slow", "unread"])
        self.answer("slow", nak("not yet", CENTURY))
        eventually(lambda: self.gateway.cli_json("repairs", "show", id)[0]["counts"]["duplicate"])
        return id

    def open_messages(self) -> str:
        """Returns the lease that is still held."""
        self.run("waiting", nak("the bank is closed", CENTURY), key="b")
        self.publish("behind", key="b", version=2)
        self.publish("embargoed", headers={"Ackgate-Not-Before": "2200-01-01T00:00:00Z"})
        self.publish("running")
        return self.worker.take().lease

    def compaction(self) -> None:
        """Leaves a ledger that starts with a snapshot, and has changes after it."""
        (ledger,) = self.orders.js.streams("ackgate_ledger_billing")
        self.publish("churn")
        while ledger.state()["first_seq"] == 1:
            self.answer("churn", nak("x" * 1000, 0.001))
        self.answer("churn", ack())
        self.run("late", ack(), key="c", version=2**64 - 1)


def write(rig: Rig, folder: Path) -> None:
    nats = rig.nats_server("max_payload: 32768").start()
    js = rig.jetstream(nats)
    orders = js.stream(SOURCE).create()
    gateway = rig.gateway(nats, "").start()
    gateway.env["ACKGATE_USER"] = "operator"
    (rig.folder / "subscriptions.toml").write_text(SUBSCRIPTIONS)
    gateway.cli("apply", rig.folder / "subscriptions.toml")
    gateway.cli("pause", "sandbox", "--note", "not in use")

    story = Story(orders, gateway)
    story.endings()
    finished, running = story.finished_repair(), story.running_repair()
    lease = story.open_messages()
    story.compaction()
    gateway.wait_counts(succeeded=4, duplicate=1, stale=1, dead=7, open=4)
    orders.consumer("ackgate_billing").wait_info(num_ack_pending=4)

    commands = [
        "audit",
        "dead list billing",
        "dead show billing --id broken",
        "dead show billing --id invalid",
        "explain billing --id waiting",
        "explain billing --id behind",
        "explain billing --id embargoed",
        f"repairs show {finished}",
        f"repairs report {finished}",
    ]
    printed = {command: gateway.cli_json(*command.split()) for command in commands}
    assert gateway.terminate() == 0
    story.publish("backlog")

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    save(nats, js, folder)
    (folder / "subscriptions.toml").write_text(SUBSCRIPTIONS.lstrip())
    write_json(folder / "facts.json", {"lease": lease, "repair": running, "printed": printed})


if __name__ == "__main__":
    version = ackgate("--version").stdout.split()[-1]
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Rig(Path(scratch))) as rig:
        write(rig, FIXTURES / version)
