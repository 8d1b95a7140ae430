"""Where looking and repairing meet a recreated stream, a reset, a full store or a tenant's edge."""

import grpc
import pytest
from harness import ack, eventually, terminate
from harness.commands import ackgate
from harness.repairs import REDRIVE, REPLAY, finish, start

from ackgate.v1.messages_pb2 import ExplainRequest, PeekRequest
from ackgate.v1.repairs_pb2 import RepairOptions, ReplayFilter, ReplayRequest


@pytest.mark.parametrize(
    ("settings", "flag"),
    [({"key": "subject", "version": "sequence"}, "--versions"), ({"id": "sequence"}, "--dedupe")],
)
def test_a_redrive_from_an_earlier_stream_hides_no_new_message(orders, serve, settings, flag):
    gateway = serve(**settings)
    worker = gateway.worker()
    orders.fill(3)
    for verdict in (ack(), ack(), terminate()):
        worker.answer(worker.take(), verdict)
    gateway.wait_books(succeeded=2, dead=1)
    worker.leave()
    orders.delete()
    orders.create()
    gateway.wait_status(blocked_by="settings")
    gateway.reset(flag)
    gateway.worker(lambda _: ack())
    gateway.wait_status(state="running")

    gateway.cli("dead", "redrive", "billing", "--all", "--yes", "--wait")
    assert gateway.dead_letters() == []
    orders.fill(3)
    gateway.wait_books(succeeded=5, dead=1)


def test_a_stream_that_may_not_be_read_cannot_be_looked_at(js, serve):
    gateway = serve()
    gateway.wait_status(blocked_by="stream")
    js.api("STREAM.CREATE.ORDERS", name="ORDERS", mirror={"name": "KV_ackgate_registry"})
    gateway.wait_status(blocked_by="settings")
    sequence = eventually(lambda: js.stream("ORDERS").state()["first_seq"])

    for call, request in [
        (gateway.admin.Peek, PeekRequest(subscription="billing")),
        (gateway.admin.Explain, ExplainRequest(subscription="billing", sequence=sequence)),
    ]:
        with pytest.raises(grpc.RpcError, match="may not be read"):
            call(request)


def test_explain_shows_nothing_of_a_message_on_other_subjects(orders, serve):
    orders.publish({"account": "secret"}, subject="orders.secret", id="secret")
    gateway = serve(subjects=["orders.ours"], key="json:/account")
    (message,) = gateway.cli_json("explain", "billing", "--seq", 1)
    assert (message["state"], message["sequence"]) == ("filtered", 1)
    assert "secret" not in str(message)


def test_repeating_the_call_of_a_lost_repair_starts_nothing(orders, serve):
    gateway = serve()
    worker = gateway.worker(lambda delivery: None if delivery.repair_id else ack())
    orders.fill(3)
    worker.take_many(3)
    gateway.wait_books(succeeded=3)
    request = ReplayRequest(
        subscription="billing",
        filter=ReplayFilter(all=True),
        options=RepairOptions(force=True, request_id="nightly"),
    )
    id = gateway.admin.Replay(request).repair.id
    worker.answer(worker.take(), ack())
    eventually(lambda: gateway.cli_json("repairs", "show", id)[0]["counts"]["succeeded"])

    gateway.reset("--ledger")
    repair = gateway.admin.Replay(request).repair
    assert (repair.id, repair.state) == (id, "lost")
    assert gateway.status()["repairs"] == []


def test_a_letter_too_large_for_the_store_leaves_room_for_others(orders, serve):
    """The store has room for the first of its two parts, and then for nothing else."""
    gateway = serve(dead_letter={"max_bytes": 525_000})
    gateway.worker(lambda _: terminate())
    orders.publish(b"x" * 900_000, id="large")
    gateway.wait_status(blocked_by="dead_letter_store")
    orders.publish(b"y" * 2000, id="small")
    gateway.wait_books(dead=1, open=1)
    assert gateway.dead_letter(id="small").payload == b"y" * 2000

    gateway.restart(dead_letter=None).wait_books(dead=2)
    assert gateway.dead_letter(id="large").payload == b"x" * 900_000
    assert orders.js.stream("ackgate_dead_billing").state()["messages"] == 4


def test_a_hung_worker_holds_no_more_than_ready_says(orders, serve):
    gateway = serve(max_in_flight=2, timeout="50ms", backoff=["1ms"], max_attempts="unlimited")
    orders.fill(2)
    worker = gateway.worker(slots=4_000_000_000)
    gateway.wait_status(blocked_by="workers_hung")
    assert worker.peak == worker.frames[0].ready.max_in_flight == 2


@pytest.mark.parametrize("command", ["serve", "dev", "check"])
@pytest.mark.parametrize("flag", ["--token", "--ca-file"])
def test_a_server_refuses_a_clients_flag(tmp_path, command, flag):
    refused = ackgate(command, "--config", "missing.toml", flag, "x", code=2, cwd=tmp_path)
    assert flag in refused.stderr and "[tokens]" in refused.stderr


def test_a_result_that_is_filed_again_after_another_repair_stays_the_same(orders, proxy, serve):
    gateway = serve()
    orders.publish(id="a")
    gateway.worker(lambda delivery: terminate("no amount") if delivery.forced else ack())
    gateway.wait_books(succeeded=1)
    pages = proxy.drop("ackgate.repairs.*.*.page.*")
    first = start(gateway, *REPLAY, "--all", "--force")
    pages.wait()
    second = start(gateway, *REDRIVE, "--all")
    eventually(lambda: len({page.subject for page in pages.caught}) == 2)

    gateway.kill()
    proxy.lift(pages)
    gateway.start()

    assert finish(gateway, first).counts == {"failed_differently": 1}
    assert finish(gateway, second).counts == {"duplicate": 1}
    assert len(gateway.dead_letter(id="a").dead_letter.failures) == 1
