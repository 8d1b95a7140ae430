"""`ackgate apply`, always through a replica that is not the owner where there is one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Gateway, ack, eventually, nak
from harness.replicas import apply, billing, owner_first, refusal, replicas, run_apply


@pytest.fixture
def applied(rig, nats, orders):
    """Starts two replicas, applies a subscription, and returns its owner and the other."""

    def applied(**settings) -> list[Gateway]:
        gateways = replicas(rig, nats, {})
        apply(gateways[0], billing(**settings))
        return owner_first(gateways)

    return applied


def differences(change: dict) -> dict[str, tuple]:
    return {d["key"]: (d["before"] or None, d["after"] or None) for d in change["differences"]}


def actions(changes: list[dict]) -> list[tuple[str, str]]:
    return [(change["subscription"], change["action"]) for change in changes]


def test_an_applied_subscription_runs_at_once_on_all_replicas_and_outlives_them(rig, nats, orders):
    first, second = replicas(rig, nats, {})
    orders.publish()

    (change,) = apply(first, billing(max_attempts=3))

    assert actions([change]) == [("billing", "create")]
    assert differences(change) == {"stream": (None, '"ORDERS"'), "max_attempts": (None, "3")}
    second.worker(lambda _: ack())
    first.wait_counts(succeeded=1)
    assert (first.terminate(), second.terminate()) == (0, 0)
    orders.publish()
    delivery = first.start().worker().take()
    assert (delivery.sequence, delivery.max_attempts) == (2, 3)


def test_the_diff_shows_what_changes_and_no_more(applied):
    _, other = applied(max_attempts=3, timeout="60s", key="subject")
    config = billing(max_attempts=5, timeout="1m", id="json:/id")
    config["subscriptions"]["email"] = {"stream": "ORDERS"}

    text = run_apply(other, config, "--dry-run").stdout.decode()
    changes = apply(other, config)

    assert actions(changes) == [("billing", "update"), ("email", "create")]
    assert differences(changes[0]) == {
        "max_attempts": ("3", "5"),
        "key": ('"subject"', None),
        "id": (None, '"json:/id"'),
    }
    assert all(word in text for word in ("billing", "email", "max_attempts", "3", "5", "json:/id"))
    assert "timeout" not in text
    again = apply(other, config)
    assert actions(again) == [("billing", "none"), ("email", "none")]
    assert [change["differences"] for change in again] == [[], []]


def test_a_dry_run_changes_nothing(js, orders, applied):
    owner, other = applied(max_attempts=3)
    config = billing(max_attempts=5)
    config["subscriptions"]["email"] = {"stream": "ORDERS"}

    planned = apply(other, config, "--dry-run")

    assert [status["name"] for status in owner.statuses()] == ["billing"]
    assert [stream.name for stream in js.streams() if "email" in stream.name] == []
    orders.publish()
    assert owner.worker().take().max_attempts == 3
    assert apply(other, config) == planned


def test_apply_reads_only_subscriptions_and_removes_none(js, applied):
    _, other = applied()
    config = {
        "streams": {"EXTRA": {"subjects": ["extra.>"]}},
        "subscriptions": {"email": {"stream": "ORDERS"}},
    }

    done = run_apply(other, config)

    assert b"streams" in done.stderr
    assert js.streams("EXTRA") == []
    assert [status["name"] for status in other.statuses()] == ["billing", "email"]


def test_a_mistake_in_the_file_is_refused_with_its_line(rig, nats):
    (gateway,) = replicas(rig, nats, {}, 1)
    file = gateway.folder / "wrong.toml"
    file.write_text('[subscriptions.billing]\nstream = "ORDERS"\nmax_atempts = 3\n')

    said = gateway.cli("apply", file, code=1).stderr.decode()

    assert all(word in said for word in ("wrong.toml:3", "max_attempts"))
    assert gateway.statuses() == []


def test_apply_warns_of_what_loses_data(rig, nats, js):
    js.stream("ORDERS").create(retention="workqueue", max_age=60 * 10**9)
    (gateway,) = replicas(rig, nats, {}, 1)

    (change,) = apply(gateway, billing(dead_letter={"payload": False}), "--dry-run")

    aged, bare = change["warnings"]
    assert "max_age" in aged
    assert "payload" in bare


def test_a_subscription_of_a_running_replicas_file_is_refused_until_none_lists_it(
    rig, nats, orders
):
    (lister,) = replicas(rig, nats, billing(), 1)
    other = rig.gateway(nats, {}).start()
    orders.publish(id="a")
    lister.worker(lambda _: ack())
    lister.wait_counts(succeeded=1)

    for gateway in (lister, other):
        assert "file" in refusal(gateway, billing(max_attempts=2))
        assert b"file" in gateway.cli("delete", "billing", "--yes", code=1).stderr

    assert lister.terminate() == 0
    assert actions(eventually(lambda: apply(other, billing(max_attempts=2)))) == [
        ("billing", "update")
    ]
    orders.publish(id="a")
    orders.publish(id="b")
    delivery = other.worker().take()
    assert (delivery.id, delivery.max_attempts) == ("b", 2)


def test_a_file_that_names_an_applied_subscription_is_refused_for_it(rig, nats, orders, applied):
    applied(max_attempts=3)
    config = billing(max_attempts=9)
    config["subscriptions"]["email"] = {"stream": "ORDERS"}

    late = rig.gateway(nats, config).start()

    eventually(late.status, lambda status: "apply" in status["detail"])
    errors = [line for line in late.log() if line["level"] == "ERROR"]
    assert {line["subscription"] for line in errors} == {"billing"}
    orders.publish()
    assert late.worker().take().max_attempts == 3
    assert late.worker(subscription="email").take().sequence == 1


def test_a_changed_start_is_refused_and_the_position_is_kept(orders, consumer, applied):
    orders.fill(12)
    owner, other = applied(start=11)
    worker = owner.worker(lambda _: ack())
    owner.wait_counts(succeeded=2)
    created = consumer.info()["created"]

    said = refusal(other, billing(start="all"))

    assert all(word in said for word in ("start", "11", "all"))
    orders.publish()
    owner.wait_counts(succeeded=3)
    assert (worker.sequences, consumer.info()["created"]) == ([11, 12, 13], created)


def test_a_start_changed_in_the_file_is_refused_and_the_position_is_kept(orders, serve):
    orders.fill(12)
    gateway = serve(start=11)
    gateway.worker(lambda _: ack())
    gateway.wait_counts(succeeded=2)

    gateway.restart(start="all", max_attempts=2)

    words = ("start", "11", "all")
    eventually(gateway.status, lambda status: all(word in status["detail"] for word in words))
    assert any(line["level"] == "ERROR" for line in gateway.log())
    orders.publish()
    delivery = gateway.worker().take()
    assert (delivery.sequence, delivery.max_attempts) == (13, 25)


def test_a_start_that_has_not_been_reached_can_be_corrected(orders, applied):
    orders.fill(3)
    owner, other = applied(start=1000)
    owner.wait_status(blocked_by="start")

    apply(other, billing(start=2))

    assert owner.worker().take().sequence == 2


def test_one_refusal_keeps_all_of_a_file_from_being_applied(orders, consumer, applied):
    _, other = applied()
    consumer.wait_info()
    config = billing(start="new")
    config["subscriptions"] |= {name: {"stream": "ORDERS"} for name in ("audit", "email")}

    assert "billing" in refusal(other, config)

    assert [status["name"] for status in other.statuses()] == ["billing"]


@pytest.mark.parametrize(
    ("setting", "value", "flag"),
    [
        ("id", "json:/other", "--dedupe"),
        ("key", "json:/other", "--versions"),
        ("version", "json:/other", "--versions"),
        ("stream", "OTHER", "--ledger"),
    ],
)
def test_a_setting_that_would_misread_the_ledger_is_refused_until_a_reset(
    js, orders, applied, setting, value, flag
):
    settings = {"stream": "ORDERS", "id": "json:/n", "key": "subject", "version": "json:/n"}
    source = js.stream("OTHER").create() if setting == "stream" else orders
    owner, other = applied(**settings)
    orders.publish({"n": 1, "other": 1})
    worker = owner.worker(lambda _: ack())
    owner.wait_counts(succeeded=1)
    worker.leave()
    changed = billing(**settings | {setting: value})

    said = refusal(other, changed)

    assert all(word in said for word in (setting, settings[setting], value, flag))
    assert actions(apply(other, billing(**settings))) == [("billing", "none")]

    other.cli("pause", "billing")
    other.reset(flag)
    apply(other, changed)
    other.cli("resume", "billing")
    source.publish({"n": 2, "other": 1})
    assert eventually(lambda: other.worker().take()).payload == b'{"n": 2, "other": 1}'


def test_max_in_flight_changes_under_running_work(orders, applied):
    owner, other = applied(max_in_flight=2, max_attempts=1)
    orders.fill(10)
    worker = other.worker(slots=10)
    running = worker.take_many(2)
    worker.assert_nothing_new()

    apply(other, billing(max_in_flight=5, max_attempts=1))
    running += worker.take_many(3)
    worker.assert_nothing_new()

    apply(other, billing(max_in_flight=1, max_attempts=1))
    worker.answer_all(running[1:], ack())
    worker.assert_nothing_new()
    worker.answer(running[0], ack())
    for _ in range(5):
        last = worker.take()
        worker.assert_nothing_new()
        worker.answer(last, ack())

    owner.wait_counts(succeeded=10)
    assert (worker.sequences, worker.revoked) == ([*range(1, 11)], [])


def test_raising_max_keys_frees_new_keys_under_running_work(orders, applied):
    settings = {"key": "subject", "version": "sequence"}
    owner, other = applied(max_keys=1, **settings)
    for key in "ab":
        orders.publish(subject=f"orders.{key}")
    worker = other.worker(slots=2)
    running = worker.take()
    other.wait_status(blocked_by="max_keys")

    apply(other, billing(max_keys=2, **settings))

    worker.answer_all([running, worker.take()], ack())
    owner.wait_counts(succeeded=2, keys=2, blocked_by=None)
    assert (worker.sequences, worker.revoked) == ([1, 2], [])


def test_new_retry_settings_apply_to_the_next_failure(orders, applied):
    owner, other = applied(max_attempts=1, backoff=["1h"])
    orders.publish()
    worker = owner.worker()
    running = worker.take()

    apply(other, billing(max_attempts=2, backoff=["10ms"], timeout="1m"))

    worker.answer(running, nak())
    again = worker.take()
    assert (again.attempt, again.max_attempts, again.timeout.seconds) == (2, 2, 60)


def test_subjects_change_under_running_work(orders, applied):
    owner, other = applied(subjects=["orders.a"])
    orders.publish(subject="orders.a")
    worker = other.worker(slots=5)
    running = worker.take()

    apply(other, billing(subjects=["orders.a", "orders.b"]))

    orders.publish(subject="orders.c")
    orders.publish(subject="orders.b")
    worker.answer_all([running, worker.take()], ack())
    owner.wait_counts(succeeded=2)
    assert (worker.sequences, worker.revoked) == ([1, 3], [])


@pytest.mark.parametrize("done", [False, True], ids=["open", "done"])
def test_a_change_of_stream_fails_if_a_message_is_admitted_after_its_check(
    rig, js, orders, proxy, done
):
    js.stream("OTHER").create()
    (gateway,) = replicas(rig, proxy, {}, 1)
    apply(gateway, billing())
    worker = gateway.worker()
    # The audit entry is written after the check, and before the change.
    audit = proxy.hold("ackgate.audit.>", times=1)

    with ThreadPoolExecutor() as pool:
        applying = pool.submit(run_apply, gateway, billing(stream="OTHER"), "--yes", code=1)
        audit.wait()
        orders.publish(id="a")
        worker.answer(worker.take(), ack() if done else nak(delay=3600))
        worker.sync()
        proxy.lift(audit)

    assert b"--ledger" in applying.result().stderr
    counts = {"succeeded": int(done), "open": int(not done), "stream": "ORDERS"}
    gateway.wait_counts(**counts, state="running")
    gateway.restart().wait_counts(**counts)
    orders.publish(id="b")
    assert gateway.worker().take().id == "b"
