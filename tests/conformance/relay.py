"""Stands between a worker and a real gateway, to see the worker's frames and make them cross."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from harness import Gateway
from harness.ports import HOST

from ackgate.v1 import worker_pb2 as pb
from ackgate.v1 import worker_pb2_grpc


class Relay:
    """Keeps each delivery on its way until the worker has set its limit to zero.

    Without `limit_receipts` it hides the request for them, as if the gateway did not know it.
    """

    def __init__(self, gateway: Gateway, *, limit_receipts: bool) -> None:
        self.requests: list[pb.WorkRequest] = []
        self.responses: list[pb.WorkResponse] = []
        self._limit_receipts = limit_receipts
        self._draining = threading.Event()
        self._channel = gateway.dial()
        self._server = grpc.server(ThreadPoolExecutor(4))
        worker_pb2_grpc.add_WorkerServiceServicer_to_server(self, self._server)
        self.address = f"{HOST}:{self._server.add_insecure_port(f'{HOST}:0')}"
        self._server.start()

    def close(self) -> None:
        self._draining.set()
        self._server.stop(None).wait()
        self._channel.close()

    def Work(
        self, requests: Iterator[pb.WorkRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.WorkResponse]:
        call = worker_pb2_grpc.WorkerServiceStub(self._channel).Work(map(self._pass_on, requests))
        context.add_callback(call.cancel)
        for response in call:
            self.responses.append(response)
            if response.deliveries:
                self._draining.wait()
            yield response

    def _pass_on(self, request: pb.WorkRequest) -> pb.WorkRequest:
        if request.HasField("open") and not self._limit_receipts:
            request.open.want_limit_receipts = False
        self.requests.append(request)
        if request.HasField("max_in_flight") and request.max_in_flight == 0:
            self._draining.set()
        return request
