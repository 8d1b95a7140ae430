"""A token reaches only its own subscriptions, streams and subjects, on any replica."""

import json

import pytest
from harness import PATIENCE, terminate
from harness.security import (
    BILLING,
    Code,
    apply,
    forwarder,
    invoke,
    refused,
    token,
    with_tokens,
)

from ackgate.v1.admin_pb2 import ApplyRequest
from ackgate.v1.audit_pb2 import ListAuditRequest
from ackgate.v1.messages_pb2 import PeekRequest
from ackgate.v1.repairs_pb2 import ListRepairsRequest

ADMIN = "ackgate.v1.AdminService"
PUBLISH = "ackgate.v1.PublisherService/Publish"


@pytest.fixture(params=["owner", "forwarder"])
def start(request, rig, nats, orders):
    """Returns a replica that owns `billing`, or one that does not."""

    def start(**tokens):
        gateway = with_tokens(rig, nats, **tokens)
        return forwarder(rig, nats, gateway) if request.param == "forwarder" else gateway

    return start


def applying(gateway, dry_run: bool = False, **streams: str):
    tables = {name: f'stream = "{stream}"' for name, stream in streams.items()}
    request = ApplyRequest(subscriptions=tables, dry_run=dry_run)
    return lambda: gateway.admin.Apply(request, timeout=PATIENCE)


def names(gateway) -> list[str]:
    return [status["name"] for status in gateway.statuses()]


def test_status_lists_the_subscriptions_that_match_a_pattern_whole(rig, nats, orders):
    everything = ["Billing", "bill", "billing", "billing-eu", "email", "email-eu", "rebilling"]
    expected = {
        ("billing",): ["billing"],
        ("billing*",): ["billing", "billing-eu"],
        ("*-eu", "bill"): ["bill", "billing-eu", "email-eu"],
        ("b*l*g",): ["billing"],
        ("*",): everything,
        (): [],
    }
    tokens = {f"t{n}": token(f"t{n}", subscriptions=list(p)) for n, p in enumerate(expected)}
    gateway = with_tokens(rig, nats, {name: {"stream": "ORDERS"} for name in everything}, **tokens)
    assert [names(gateway.holding(name)) for name in tokens] == list(expected.values())


def test_status_of_all_shows_nothing_of_another_team(start):
    gateway = start(email=token("email", subscriptions=["email*"]))
    assert (names(gateway), names(gateway.holding("email"))) == (["billing"], [])


def test_a_refusal_does_not_tell_whether_the_subscription_exists(start):
    outsider = start(email=token("email", subscriptions=["email*"])).holding("email")

    def answers(name: str) -> list[tuple[Code, str]]:
        named = {"subscription": name}
        ends = [
            invoke(outsider, "ackgate.v1.WorkerService/Work", {"open": named}),
            invoke(outsider, f"{ADMIN}/GetDeadLetter", named | {"id": "a"}),
            invoke(outsider, f"{ADMIN}/Reset", named | {"dedupe": True, "dry_run": True}),
            invoke(outsider, f"{ADMIN}/Delete", named | {"dry_run": True}),
            *(
                invoke(outsider, f"{ADMIN}/{method}", named)
                for method in ("GetStatus", "ListDeadLetters", "Pause", "Resume")
            ),
        ]
        return [(code, text.replace(name, "NAME")) for code, text in ends]

    assert answers("billing") == answers("missing")
    assert {code for code, _ in answers("billing")} == {Code.PERMISSION_DENIED}
    assert {code for code, _ in answers("email")} == {Code.NOT_FOUND}


def test_admin_subscribes_only_to_the_tokens_streams(js, start):
    js.stream("MAIL_EU").create()
    gateway = start(
        email=token("email", subscriptions=["email*"], streams=["MAIL*"]),
        streamless=token("streamless", streams=None),
    )
    team = gateway.holding("email")

    for call in (
        applying(team, email="ORDERS"),
        applying(team, email="ORDERS", dry_run=True),
        applying(team, email="MISSING"),
        applying(team, other="MAIL_EU"),
        applying(team, email="MAIL_EU", email2="ORDERS"),
        applying(gateway.holding("streamless"), email="MAIL_EU"),
    ):
        assert refused(call)[0] == Code.PERMISSION_DENIED
    assert names(gateway) == ["billing"]

    applying(team, email="MAIL_EU")()
    assert refused(applying(team, email="ORDERS"))[0] == Code.PERMISSION_DENIED
    assert gateway.status("email")["stream"] == "MAIL_EU"


def test_a_consumer_is_adopted_only_on_the_tokens_streams(js, orders, start):
    config = {"durable_name": "legacy", "ack_policy": "explicit", "max_deliver": 3}
    js.api("CONSUMER.CREATE.ORDERS.legacy", stream_name="ORDERS", config=config)
    gateway = start(email=token("email", streams=["MAIL"]))
    wanted = {"email": {"stream": "ORDERS", "adopt_consumer": "legacy"}}
    assert b"ORDERS" in apply(gateway.holding("email"), wanted, code=1).stderr
    assert orders.consumer("legacy").info()["config"]["max_deliver"] == 3


def test_apply_reads_no_variable_of_the_gateway(rig, nats, orders):
    gateway = with_tokens(rig, nats, {})
    gateway.env["PRIVATE"] = "the-gateways-own"
    gateway.restart()
    request = {"subscriptions": {"billing": 'stream = "ORDERS"\nid = "header:${PRIVATE}"'}}
    _, text = invoke(gateway, f"{ADMIN}/Apply", request)
    diff = apply(gateway, BILLING, "--dry-run").stdout.decode()
    assert "the-gateways-own" not in text + diff + gateway.output()


def test_a_token_publishes_only_under_its_filters(js, orders, start):
    js.stream("MAIL").create()
    team = start(team=token("team", publish=["orders.*.placed", "mail.>"])).holding("team")

    def publish(*subjects: str) -> Code:
        return invoke(team, PUBLISH, {"messages": [{"subject": s} for s in subjects]})[0]

    for subject in ("orders.1.paid", "orders.placed", "orders.1.placed.x", "mail", "Mail.a"):
        assert publish(subject) == Code.PERMISSION_DENIED, subject
        assert publish("orders.1.placed", subject) == Code.PERMISSION_DENIED, subject
    for subject in ("orders.*.placed", "mail.>", "mail.a orders.1.paid", "mail.a\r\n"):
        assert publish(subject) in (Code.INVALID_ARGUMENT, Code.PERMISSION_DENIED), subject
    assert [stream.state()["messages"] for stream in (orders, js.stream("MAIL"))] == [0, 0]

    assert publish("orders.1.placed", "mail.a.b") == Code.OK
    assert [stream.state()["messages"] for stream in (orders, js.stream("MAIL"))] == [1, 1]


def test_payloads_and_headers_need_a_permission_of_their_own(orders, start):
    gateway = start(
        support=token("support", allow=["work", "read", "operate", "admin"]),
        auditor=token("auditor", allow=["read", "payloads"]),
    )
    orders.publish("private body", id="a", headers={"Card": "private header"})
    gateway.worker(lambda _: terminate("no such account"))
    gateway.wait_counts(dead=1)
    support, auditor = gateway.holding("support"), gateway.holding("auditor")
    show = ("dead", "show", "billing", "--id", "a")

    letter = support.dead_letter(id="a")
    assert (letter.withheld, letter.dead_letter.reason) == (True, "no such account")
    assert b"private" not in letter.SerializeToString()
    assert b"`payloads`" in support.cli(*show).stdout
    assert json.loads(support.cli(*show, "--json").stdout)["withheld"] is True
    assert "`payloads`" in support.refusal(*show, "--payload")

    letter = auditor.dead_letter(id="a")
    assert (letter.withheld, b"private header" in letter.raw_headers) == (False, True)
    assert auditor.cli(*show, "--payload").stdout == b"private body"
    assert "private" not in gateway.output()


def test_the_owner_checks_a_forwarded_call_against_its_own_tokens(rig, nats, orders):
    owner = with_tokens(rig, nats, narrow=token("narrow", allow=["payloads"]))
    tokens = {name: token(name) for name in ("root", "narrow", "unknown")}
    other = forwarder(rig, nats, owner, tokens=tokens)
    named = {"subscription": "billing"}

    for name, code in (("narrow", Code.PERMISSION_DENIED), ("unknown", Code.UNAUTHENTICATED)):
        caller = other.holding(name)
        assert invoke(caller, "ackgate.v1.WorkerService/Work", {"open": named})[0] == code
        assert invoke(caller, f"{ADMIN}/Reset", named | {"dedupe": True})[0] == code


def test_a_peek_withholds_payloads_and_headers(orders, start):
    gateway = start(support=token("support", allow=["work", "read", "operate", "admin"]))
    orders.publish("private body", headers={"Card": "private header"})
    request = PeekRequest(subscription="billing", from_sequence=1)

    (bare,) = gateway.holding("support").admin.Peek(request, timeout=PATIENCE).messages
    (whole,) = gateway.admin.Peek(request, timeout=PATIENCE).messages

    assert (bare.withheld, b"private" in bare.SerializeToString()) == (True, False)
    assert (whole.withheld, whole.payload) == (False, b"private body")


@pytest.mark.parametrize("call", ["Redrive", "Replay"])
def test_a_repair_needs_both_its_source_and_its_target_and_shows_to_no_other_team(
    rig, nats, orders, call
):
    teams = {name: token(name, subscriptions=[name]) for name in ("billing", "sandbox", "email")}
    sandbox = {"sandbox": {"stream": "ORDERS", "live": False}}
    gateway = with_tokens(rig, nats, BILLING | sandbox, **teams)
    orders.publish()
    gateway.worker(lambda _: terminate())
    gateway.wait_counts(dead=1)
    request = {"subscription": "billing", "filter": {"all": True}, "options": {"to": "sandbox"}}

    for name in teams:
        assert (
            invoke(gateway.holding(name), f"{ADMIN}/{call}", request)[0] == Code.PERMISSION_DENIED
        )
    assert invoke(gateway, f"{ADMIN}/{call}", request) == (Code.OK, "")

    for name, count in (("sandbox", 1), ("email", 0)):
        admin = gateway.holding(name).admin
        repairs = admin.ListRepairs(ListRepairsRequest(), timeout=PATIENCE).repairs
        entries = admin.ListAudit(ListAuditRequest(), timeout=PATIENCE).entries
        assert (len(repairs), len({entry.action for entry in entries})) == (count, count)
