"""What each release stored opens with today's binary, is whole, and goes on."""

import json
from pathlib import Path
from typing import Any

import pytest
from harness import Gateway, ack, eventually
from released_store import FIXTURES, LARGE, SOURCE, WORKER, restore

from ackgate.v1.worker_pb2 import Outcome

RELEASES = sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir())
COUNTS = {"succeeded": 4, "duplicate": 1, "stale": 1, "dead": 7, "open": 4}


@pytest.fixture(params=RELEASES)
def folder(request) -> Path:
    return FIXTURES / request.param


@pytest.fixture
def facts(folder) -> dict:
    return json.loads((folder / "facts.json").read_text())


@pytest.fixture
def gateway(rig, nats, js, folder) -> Gateway:
    """Its file is empty, so all that it knows comes from the store."""
    restore(nats, js, folder)
    gateway = rig.gateway(nats, "").start()
    gateway.wait_counts(**COUNTS)
    return gateway


def like(now: Any, then: Any) -> Any:
    """`now` without the fields that have been added since, and with the wording of `then`."""
    if isinstance(then, dict):
        return {key: then[key] if key == "detail" else like(now[key], then[key]) for key in then}
    if isinstance(then, list) and len(now) == len(then):
        return list(map(like, now, then))
    return now


def test_there_is_a_store_of_the_first_release():
    assert "0.1.0" in RELEASES


def test_commands_print_what_they_did(gateway, facts):
    for command, then in facts["printed"].items():
        assert like(gateway.cli_json(*command.split()), then) == then, command


def test_the_registry_has_the_settings_and_the_pause(gateway, folder):
    changes = gateway.cli_json("apply", folder / "subscriptions.toml", "--dry-run")
    differences = [
        (change["subscription"], one["key"], one["before"], one["after"])
        for change in changes
        for one in change["differences"]
    ]
    # The stored value stays until an `apply`, though the default has risen since 0.1.0.
    risen = [("billing", "max_waiting", "20000", "1000000")] if folder.name == "0.1.0" else []
    assert differences == risen
    assert [change["action"] for change in changes] == ["update" if risen else "none", "none"]
    gateway.wait_status("sandbox", state="paused")


def test_a_dead_letter_in_parts_is_whole_without_its_stream(gateway, js):
    js.api(f"STREAM.PURGE.{SOURCE}")
    letter = gateway.dead_letter(id="large")
    assert letter.payload == LARGE
    assert letter.raw_headers == b"NATS/1.0\r\nNats-Msg-Id: large\r\nB: 1\r\nA:2\r\nB: 3\r\n\r\n"

    gateway.worker(lambda delivery: ack() if delivery.payload == LARGE else None, slots=8)
    gateway.cli("dead", "redrive", "billing", "--id", "large", "--yes", "--wait")
    assert "large" not in [letter["id"] for letter in gateway.dead_letters()]


def test_done_ids_and_versions_still_count(gateway, js):
    worker = gateway.worker(lambda _: ack(), slots=8)
    for id, key, version in [
        ("done", "new", 1),
        ("late", "new", 2),
        ("fixed", "new", 3),
        ("same", "a", 5),
        ("highest", "c", 2**64 - 1),
        ("newer", "a", 6),
    ]:
        js.stream(SOURCE).publish({"version": version}, id=id, subject=f"orders.{key}.placed")
    gateway.wait_counts(**COUNTS | {"succeeded": 6, "duplicate": 4, "stale": 3})
    assert set(worker.ids) - {"unread"} == {"backlog", "newer"}


def test_open_messages_and_the_running_repair_go_on(gateway, js, facts):
    worker = gateway.worker(lambda _: ack(), held_leases=[facts["lease"]], **WORKER)
    worker.send(outcomes=[Outcome(lease=facts["lease"], **ack())])
    assert {delivery.id for delivery in worker.take_many(2)} == {"backlog", "unread"}
    worker.assert_nothing_new()
    assert worker.revoked == []

    def retry(id: str) -> tuple[str, int, str, str]:
        gateway.cli("retry", "billing", "--id", id, "--yes")
        delivery = worker.take()
        return delivery.id, delivery.attempt, delivery.last_error, delivery.repair_id

    assert retry("slow") == ("slow", 2, "not yet", facts["repair"])
    assert retry("embargoed") == ("embargoed", 1, "", "")
    assert retry("waiting") == ("waiting", 2, "the bank is closed", "")
    assert worker.take().id == "behind"

    counts = COUNTS | {"succeeded": 9, "open": 0}
    gateway.wait_counts(**counts)
    js.stream(SOURCE).consumer("ackgate_billing").wait_settled()
    eventually(lambda: gateway.status()["repairs"] == [])
    gateway.restart().wait_counts(**counts)
    *rows, _ = gateway.cli_json("repairs", "report", facts["repair"])
    results = {row["id"]: row["result"] for row in rows}
    assert results == {"twice": "duplicate", "slow": "succeeded", "unread": "succeeded"}
    assert {row["id"] for row in gateway.dead_letters()} == {"twice", "broken", "large", "invalid"}
