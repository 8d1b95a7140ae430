"""What no token can reach, though it may do everything."""

import pytest
from harness import PATIENCE, eventually, terminate
from harness.commands import ackgate
from harness.security import (
    BILLING,
    ROOT,
    Code,
    assert_flows,
    invoke,
    secure_gateway,
    token,
    with_tokens,
)

from ackgate.v1.admin_pb2 import ApplyRequest

# Streams that hold what is not a user's: their settings, by what is wrong with them.
GUARDED = {
    "bucket subjects": {"subjects": ["$KV.settings.>"]},
    "advisories": {"subjects": ["$JS.EVENT.ADVISORY.>"]},
    "system": {"subjects": ["$SYS.ACCOUNT.>"]},
    "inboxes": {"subjects": ["_INBOX.other.>"]},
    "prefix": {"subjects": ["ackgate.spare.>"]},
    "one subject of two": {"subjects": ["fine.>", "$KV.settings.>"]},
    "mirror": {"subjects": [], "duplicate_window": 0, "mirror": {"name": "KV_ackgate_registry"}},
    "source": {"subjects": [], "sources": [{"name": "ackgate_dead_billing"}]},
}


def subscribe(gateway, stream: str, *, dry_run: bool = False) -> Code:
    request = {"subscriptions": {"spy": f'stream = "{stream}"'}, "dry_run": dry_run}
    return invoke(gateway, "ackgate.v1.AdminService/Apply", request)[0]


@pytest.fixture
def gateway(rig, nats, orders):
    """Has a ledger and a dead letter."""
    gateway = with_tokens(rig, nats)
    orders.publish()
    worker = gateway.worker(lambda _: terminate())
    gateway.wait_counts(dead=1)
    worker.leave()
    return gateway


def test_no_subscription_reads_ackgates_own_streams_or_a_bucket(js, gateway):
    js.stream("KV_settings").create(subjects=["$KV.settings.>"])
    streams = [stream.name for stream in js.streams() if stream.name != "ORDERS"]
    assert {"KV_settings", "KV_ackgate_registry", "ackgate_dead_billing"} < set(streams)
    # These do not exist yet.
    streams += ["ackgate_dead_a", "ackgate_ledger_a_0", "ackgate_repairs", "ackgate_audit"]
    for name in streams:
        assert subscribe(gateway, name) == Code.PERMISSION_DENIED, name
        assert subscribe(gateway, name, dry_run=True) == Code.PERMISSION_DENIED, name
    assert [status["name"] for status in gateway.statuses()] == ["billing"]


@pytest.mark.parametrize("config", GUARDED.values(), ids=GUARDED)
def test_no_subscription_reads_reserved_subjects_under_another_name(js, gateway, config):
    stream = js.stream("PLAIN").create(**config)
    assert subscribe(gateway, "PLAIN") == Code.PERMISSION_DENIED
    assert stream.state()["consumer_count"] == 0


def test_a_mirror_of_a_bucket_of_others_is_refused_and_one_of_a_users_stream_is_not(js, gateway):
    js.stream("KV_settings").create(subjects=["$KV.settings.>"])
    for name, origin in (("PLAIN", "KV_settings"), ("COPY", "ORDERS")):
        js.stream(name).create(subjects=[], duplicate_window=0, mirror={"name": origin})
    assert subscribe(gateway, "PLAIN") == Code.PERMISSION_DENIED
    assert subscribe(gateway, "COPY") == Code.OK


def test_a_stream_that_appears_later_halts_its_subscription(js, gateway):
    request = ApplyRequest(subscriptions={"spy": 'stream = "LATER"'})
    gateway.admin.Apply(request, timeout=PATIENCE)
    stream = js.stream("LATER").create(**GUARDED["source"])
    stream.wait_state(messages=1)

    assert "LATER" in gateway.wait_status("spy", state="halted", blocked_by="settings")["detail"]
    assert (gateway.status("spy")["received"], stream.state()["consumer_count"]) == (0, 0)
    assert_flows(gateway)


def test_a_stream_that_comes_back_with_reserved_subjects_halts_its_subscription(js, gateway):
    js.stream("PLAIN").create()
    assert subscribe(gateway, "PLAIN") == Code.OK
    worker = gateway.worker(subscription="spy")
    js.stream("PLAIN").consumer("ackgate_spy").wait_info(num_waiting=1)

    js.stream("PLAIN").delete()
    js.stream("PLAIN").create(**GUARDED["bucket subjects"]).publish(subject="$KV.settings.a")

    gateway.wait_status("spy", state="halted", blocked_by="settings")
    assert worker.deliveries == []


def test_a_files_subscription_to_reserved_subjects_halts_even_with_no_tokens(rig, nats, js, orders):
    stream = js.stream("PLAIN").create(**GUARDED["bucket subjects"])
    stream.publish(subject="$KV.settings.a")
    gateway = rig.gateway(nats, {"subscriptions": BILLING | {"spy": {"stream": "PLAIN"}}}).start()
    gateway.wait_status("spy", state="halted", blocked_by="settings", received=0)
    assert_flows(gateway)


@pytest.mark.parametrize(
    "stream", ["KV_ackgate_registry", "KV_settings", "ackgate_dead_a", "ackgate_ledger_a_0"]
)
def test_check_refuses_a_stream_whose_name_gives_it_away(tmp_path, stream):
    (tmp_path / "my.toml").write_text(f'[subscriptions.spy]\nstream = "{stream}"\n')
    stderr = ackgate("check", "--config", "my.toml", code=1, cwd=tmp_path).stderr
    assert stderr.startswith("error: my.toml:")
    assert "subscriptions.spy" in stderr


def test_nothing_is_published_to_a_reserved_subject(js, orders, gateway):
    (ledger,) = js.streams("ackgate_ledger_")
    for subject in (
        "$JS.API.STREAM.DELETE.ORDERS",
        "$JS.ACK.ORDERS.ackgate_billing.1.1.1.0.0",
        "$KV.ackgate_registry.spare",
        "$SYS.REQ.SERVER.PING",
        "_INBOX.ackgate.spare",
        "ackgate.registry",
        "ackgate.audit.billing",
        "ackgate.repairs.billing",
        "ackgate.dead.billing.spare",
        *ledger.info()["config"]["subjects"],
    ):
        messages = [{"subject": "orders.new"}, {"subject": subject}]
        code, _ = invoke(gateway, "ackgate.v1.PublisherService/Publish", {"messages": messages})
        assert code == Code.PERMISSION_DENIED, subject
    assert (orders.state()["messages"], len(gateway.dead_letters())) == (1, 1)


def test_the_guards_follow_the_prefix(rig, nats, js, orders):
    config = {"nats": {"prefix": "gate"}, "tokens": {"root": token("root")}}
    gateway = secure_gateway(rig, nats, config | {"subscriptions": BILLING}, token=ROOT).start()
    (ledger,) = eventually(lambda: js.streams("gate_ledger_"))
    assert subscribe(gateway, ledger.name) == Code.PERMISSION_DENIED
    assert "belongs to" in gateway.refusal("publish", "gate.registry", "")

    js.stream("GATEWAY").create()
    assert subscribe(gateway, "GATEWAY") == Code.OK
    gateway.cli("publish", "gateway.new", "")


def test_a_leading_wildcard_counts_as_reserved(rig, nats, js):
    js.stream("PLAIN").create(subjects=["*.settings.>"], no_ack=True)
    assert subscribe(with_tokens(rig, nats, {}), "PLAIN") == Code.PERMISSION_DENIED
