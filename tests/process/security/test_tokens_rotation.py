"""Secrets in a file change while the gateway runs."""

from pathlib import Path

import pytest
from harness import ack, eventually, terminate
from harness.security import Code, forwarder, invoke, secret, token, with_tokens


def write(file: Path, *names: str) -> None:
    fresh = file.with_suffix(".new")
    fresh.write_text("".join(f"{secret(name)}\n" for name in names))
    fresh.replace(file)


def answer(gateway, name: str) -> Code:
    return invoke(gateway.holding(name), "ackgate.v1.AdminService/GetStatus", {})[0]


def wait_answer(gateway, name: str, code: Code) -> None:
    eventually(lambda: answer(gateway, name), lambda found: found == code)


@pytest.fixture
def file(tmp_path) -> Path:
    write(tmp_path / "secrets", "old")
    return tmp_path / "secrets"


def from_file(file: Path | str) -> dict:
    return token("team", secret=None, secret_file=str(file))


@pytest.fixture
def gateway(rig, nats, orders, file):
    # With this limit, a loss that was blamed on a message would make it a dead letter.
    subscriptions = {"billing": {"stream": "ORDERS", "max_losses": 1}}
    return with_tokens(rig, nats, subscriptions, team=from_file(file))


@pytest.mark.parametrize("route", ["owner", "forwarder"])
def test_a_rotation_ends_only_the_old_secrets_streams_and_blames_no_message(
    rig, nats, orders, gateway, file, route
):
    entry = forwarder(rig, nats, gateway) if route == "forwarder" else gateway
    orders.publish()
    old = entry.holding("old").worker()
    old.take()
    assert answer(entry, "new") == Code.UNAUTHENTICATED

    write(file, "old", "new")
    for replica in (gateway, entry):
        wait_answer(replica, "new", Code.OK)
    new = entry.holding("new").worker()
    old.sync()
    assert answer(entry, "old") == Code.OK

    write(file, "new")
    code, text = old.end()
    assert (code, secret("") in text) == (Code.UNAUTHENTICATED, False)
    wait_answer(entry, "old", Code.UNAUTHENTICATED)

    again = new.take()
    assert (again.attempt, again.in_doubt) == (1, True)
    new.answer(again, terminate())
    gateway.wait_counts(dead=1)
    assert [f.kind for f in gateway.dead_letter(sequence=1).dead_letter.failures] == ["terminate"]


def test_a_secret_that_only_the_forwarder_has_lost_ends_its_stream(
    rig, nats, orders, gateway, tmp_path
):
    write(tmp_path / "other", "old")
    tokens = {"root": token("root"), "team": from_file(tmp_path / "other")}
    worker = forwarder(rig, nats, gateway, tokens=tokens).holding("old").worker()
    orders.publish()
    worker.take()

    write(tmp_path / "other", "new")
    assert worker.end()[0] == Code.UNAUTHENTICATED
    gateway.worker(lambda _: ack())
    gateway.wait_counts(succeeded=1)


def test_a_worker_reattaches_with_the_new_secret_and_keeps_its_lease(orders, gateway, file):
    terms = {"worker_id": "w", "reattach_grace": 60}
    orders.publish()
    before = gateway.holding("old").worker(**terms)
    delivery = before.take()

    write(file, "new")
    assert before.end()[0] == Code.UNAUTHENTICATED
    after = gateway.holding("new").worker(held_leases=[delivery.lease], **terms)
    after.answer(delivery, ack())

    gateway.wait_counts(succeeded=1)
    assert (after.deliveries, after.revoked) == ([], [])


@pytest.mark.parametrize("remove", [Path.unlink, write], ids=["deleted", "emptied"])
def test_a_file_without_secrets_lets_nobody_in_until_it_has_one_again(gateway, file, remove):
    worker, bystander = gateway.holding("old").worker(), gateway.worker()

    remove(file)
    assert worker.end()[0] == Code.UNAUTHENTICATED
    anonymous = gateway.seen_by(token=None)
    for metadata in ([], [("authorization", "Bearer ")]):
        code, _ = invoke(anonymous, "ackgate.v1.AdminService/GetStatus", {}, metadata=metadata)
        assert code == Code.UNAUTHENTICATED
    bystander.sync()
    eventually(lambda: [line for line in gateway.log() if line["level"] in ("WARN", "ERROR")])

    write(file, "old")
    wait_answer(gateway, "old", Code.OK)


def test_a_file_behind_a_link_that_is_swapped_is_read_again(rig, nats, orders, tmp_path):
    """This is how Kubernetes updates a mounted secret."""
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "secrets", name)
        (tmp_path / f"to-{name}").symlink_to(name)
    (tmp_path / "to-old").replace(tmp_path / "data")
    gateway = with_tokens(rig, nats, team=from_file(tmp_path / "data/secrets"))
    assert answer(gateway, "old") == Code.OK

    (tmp_path / "to-new").replace(tmp_path / "data")
    wait_answer(gateway, "new", Code.OK)
    assert answer(gateway, "old") == Code.UNAUTHENTICATED


def test_a_file_reads_the_same_however_it_was_saved(rig, nats, orders, file):
    file.write_text(f"{secret('old')} \r\n\r\n{secret('new')}", encoding="utf-8-sig")
    gateway = with_tokens(rig, nats, team=from_file(file))
    assert (answer(gateway, "old"), answer(gateway, "new")) == (Code.OK, Code.OK)
