"""OpenTelemetry spans, as a collector gets them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import ack, eventually, nak, terminate
from harness.commands import ackgate
from harness.ports import HOST
from harness.repairs import REDRIVE, repair
from harness.replicas import billing
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SECRET = "4111-1111-1111-1111"


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self, address: str) -> None:
        self.url = f"http://{address}"
        self.resources: list = []

    def Export(self, request, context):
        self.resources += request.resource_spans
        return trace_service_pb2.ExportTraceServiceResponse()

    @property
    def spans(self) -> list[Span]:
        found = (span for r in self.resources for scope in r.scope_spans for span in scope.spans)
        return sorted(found, key=lambda span: span.start_time_unix_nano)


def attributes(of) -> dict:
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in of.attributes}


@pytest.fixture
def collector(rig) -> Iterator[Collector]:
    address = f"{HOST}:{rig.ports.claim()}"
    with ThreadPoolExecutor(1) as threads:
        server, collector = grpc.server(threads), Collector(address)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
        server.add_insecure_port(address)
        server.start()
        yield collector
        server.stop(None).wait()


@pytest.fixture
def traced(rig, nats, orders):
    def traced(url: str | None, **env: str):
        gateway = rig.gateway(nats, billing(backoff=["1ms"]))
        gateway.env = {k: v for k, v in gateway.env.items() if not k.startswith("OTEL_")} | env
        if url:
            gateway.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
        return gateway.start()

    return traced


def test_each_attempt_is_a_span_in_the_messages_trace(orders, collector, traced):
    gateway = traced(collector.url, OTEL_BSP_SCHEDULE_DELAY="20")
    verdicts = [nak(SECRET), terminate(SECRET), ack()]
    worker = gateway.worker(lambda _: verdicts.pop(0), worker_name="w1", handler_version="v1")
    headers = {"Traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "shop=1", "Card": SECRET}
    orders.publish(SECRET, id="a", headers=headers)
    gateway.wait_counts(dead=1)
    id = repair(gateway, *REDRIVE, "--all").repair["id"]

    spans = eventually(lambda: collector.spans, lambda spans: len(spans) == 3)

    common = {
        "messaging.system": "nats",
        "messaging.operation.type": "process",
        "messaging.destination.name": "orders.new",
        "messaging.destination.subscription.name": "billing",
        "messaging.message.id": "a",
        "ackgate.sequence": 1,
        "ackgate.worker_name": "w1",
        "ackgate.handler_version": "v1",
    }
    assert [attributes(span) for span in spans] == [
        common | {"ackgate.attempt": 1, "ackgate.outcome": "nak"},
        common | {"ackgate.attempt": 2, "ackgate.outcome": "terminate"},
        common | {"ackgate.attempt": 1, "ackgate.outcome": "ack", "ackgate.repair_id": id},
    ]
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in spans] == [True, True, False]
    for span in spans:
        assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
        assert (span.name, span.kind) == ("process billing", Span.SPAN_KIND_CONSUMER)
        assert span.trace_state == "shop=1"
        assert span.start_time_unix_nano < span.end_time_unix_nano
    assert attributes(collector.resources[0].resource)["service.name"] == "ackgate"
    assert SECRET not in str(collector.resources)
    assert {h.value for d in worker.deliveries for h in d.headers} == {"a", *headers.values()}


def test_a_message_with_no_usable_parent_starts_a_trace_and_a_shutdown_sends_it(
    orders, collector, traced
):
    gateway = traced(collector.url, OTEL_BSP_SCHEDULE_DELAY="3600000", OTEL_SERVICE_NAME="gate")
    worker = gateway.worker(lambda _: ack())
    orders.publish(id="bare")
    orders.publish(id="broken", headers={"traceparent": "00-nonsense"})
    orders.publish(id="unsampled", headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    gateway.wait_counts(succeeded=3)
    worker.leave()
    assert gateway.terminate() == 0

    roots = {attributes(s)["messaging.message.id"]: s.parent_span_id for s in collector.spans}
    assert roots == {"bare": b"", "broken": b""}
    assert len({span.trace_id for span in collector.spans}) == 2
    assert attributes(collector.resources[0].resource)["service.name"] == "gate"


def test_nothing_is_exported_without_the_setting(orders, collector, traced):
    # An exporter that had been started would send to this.
    gateway = traced(None, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=collector.url)
    worker = gateway.worker(lambda _: ack())
    orders.publish(headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    gateway.wait_counts(succeeded=1)
    worker.leave()
    assert (gateway.terminate(), collector.spans) == (0, [])


def test_a_collector_that_is_away_holds_up_nothing(rig, orders, traced):
    gateway = traced(f"http://{HOST}:{rig.ports.claim()}", OTEL_BSP_MAX_QUEUE_SIZE="16")
    worker = gateway.worker(lambda _: ack(), slots=100)
    orders.fill(1000)
    gateway.wait_counts(succeeded=1000)
    worker.leave()
    assert gateway.terminate() == 0


def test_an_endpoint_that_is_no_url_is_refused(nats, tmp_path):
    (tmp_path / "empty.toml").touch()
    words = ("serve", "--config", tmp_path / "empty.toml", "--nats-url", nats.url)
    assert "--otlp-endpoint" in ackgate(*words, "--otlp-endpoint", "no url", code=1).stderr
