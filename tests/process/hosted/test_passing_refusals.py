"""Refusals that only mean "not now": a write in flight, overload, and a cluster with no leader."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import DEAD_LETTERS, LEDGER, PATIENCE, ack, eventually, terminate
from harness.cluster import Cluster
from harness.replicas import billing, replicas
from harness.wire import Frame

from ackgate.v1.admin_pb2 import PauseRequest, ResumeRequest

PASSING = {
    10164: (400, "wrong last sequence"),
    10167: (429, "too many requests"),
    10008: (503, "JetStream system temporarily unavailable"),
}
ENTRY = "$KV.ackgate_registry.subscription.>"
PAUSE = PauseRequest(subscription="billing")


@pytest.fixture(params=PASSING)
def refuse(request, js, proxy):
    """Answers the gateway's requests on a subject in the server's place."""
    code, description = PASSING[request.param]
    error = {"code": code, "err_code": request.param, "description": description}

    def answer(frame: Frame) -> bool:
        js.send(frame.words[2].decode(), json.dumps({"error": error}).encode())
        return True

    return lambda subject, **options: proxy.drop(subject, where=answer, **options)


def test_concurrent_pauses_and_resumes_all_succeed(rig):
    cluster = Cluster(rig).start()
    cluster.stream()
    admins = [gateway.admin for gateway in replicas(rig, cluster, billing())]

    def call(number: int) -> None:
        admin = admins[number // 2 % 2]
        if number % 2:
            admin.Pause(PAUSE, timeout=PATIENCE)
        else:
            admin.Resume(ResumeRequest(subscription="billing"), timeout=PATIENCE)

    with ThreadPoolExecutor(120) as pool:
        calls = [pool.submit(call, number) for number in range(120)]

    assert [str(call.exception()) for call in calls if call.exception()] == []


def test_a_few_refusals_are_retried_unseen(orders, refuse, serve):
    gateway = serve()
    worker = gateway.worker(lambda d: terminate() if d.payload else ack())
    gateway.wait_status(state="running")
    refusals = [refuse(subject, times=2) for subject in (LEDGER, DEAD_LETTERS, ENTRY)]

    orders.publish(), orders.publish("bad")
    gateway.wait_counts(succeeded=1, dead=1)
    gateway.admin.Pause(PAUSE, timeout=PATIENCE)

    gateway.wait_status(state="paused")
    assert [len(rule.caught) for rule in refusals] == [2, 2, 2]
    assert sorted(worker.sequences) == [1, 2]
    assert not worker.call.done()


def test_refusals_that_go_on_are_called_passing(orders, proxy, refuse, serve):
    gateway = serve()
    worker = gateway.worker(lambda _: ack())
    gateway.wait_status(state="running")
    refusals = [refuse(LEDGER), refuse(ENTRY)]
    orders.publish()

    with pytest.raises(grpc.RpcError) as refused:
        gateway.admin.Pause(PAUSE, timeout=PATIENCE)

    assert refused.value.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.ABORTED)
    eventually(gateway.status, lambda s: (s["state"], s["blocked_by"]) == ("blocked", "ledger"))
    for rule in refusals:
        proxy.lift(rule)
    gateway.wait_counts(succeeded=1, state="running")
    assert worker.sequences == [1]
