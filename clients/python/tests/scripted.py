"""A gateway on loopback that says only what a test tells it to."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from ackgate.v1 import publisher_pb2, publisher_pb2_grpc, worker_pb2_grpc
from ackgate.v1 import worker_pb2 as pb

PATIENCE = 15


def eventually(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)
    return value


class Call:
    """One `Work` call.

    Unless `answers` is off, it gives receipts, revokes unknown leases, echoes heartbeats, and
    ends with OK when the worker closes its side.
    """

    def __init__(self, requests, context):
        self.metadata = dict(context.invocation_metadata())
        self.open = next(requests).open
        self.frames = []
        self.outcomes = {}
        self.answers = True
        self._limit_receipts = False
        self.half_closed = threading.Event()
        self.ended = threading.Event()
        self.responses = queue.SimpleQueue()
        self._known = set(self.open.held_leases)
        self._timed_out = set()
        context.add_callback(lambda: (self.ended.set(), self.responses.put(None)))
        threading.Thread(target=self._read, args=(requests,), daemon=True).start()

    def ready(self, revoked=(), **changes):
        values = {
            "max_in_flight": self.open.max_in_flight,
            "heartbeat_interval": self.open.heartbeat_interval,
            "reattach_grace": self.open.reattach_grace,
            "limit_receipts": self.open.want_limit_receipts,
        }
        ready = pb.Ready(**values | changes)
        self._limit_receipts = ready.limit_receipts
        self.send(ready=ready, revoked=[not_held(x) for x in revoked])
        return self

    def send(self, **fields):
        self.responses.put(pb.WorkResponse(**fields))

    def deliver(self, *leases, **fields):
        """Each message's id is its lease."""
        self._known.update(leases)
        self.send(deliveries=[pb.Delivery(lease=x, id=x, **fields) for x in leases])

    def time_out(self, lease):
        self._timed_out.add(lease)
        self.send(revoked=[pb.Revocation(lease=lease, reason=pb.REVOCATION_REASON_TIMED_OUT)])

    def end(self, code=grpc.StatusCode.UNAVAILABLE, details="going away"):
        self.responses.put((code, details))

    def outcome(self, lease):
        return eventually(lambda: self.outcomes.get(lease))

    def limits(self):
        return [frame.max_in_flight for frame in self.frames if frame.HasField("max_in_flight")]

    def progress(self):
        return [progress.lease for frame in self.frames for progress in frame.progress]

    def round_trips(self, count):
        """Waits for more frames, which proves that the worker had the chance to send others."""
        target = len(self.frames) + count
        eventually(lambda: len(self.frames) >= target)

    def _read(self, requests):
        try:
            for frame in requests:
                if self.answers:
                    self._answer(frame)
                self.frames.append(frame)
                self.outcomes.update({outcome.lease: outcome for outcome in frame.outcomes})
        except grpc.RpcError:
            return
        if self.answers:
            self.responses.put(None)
        self.half_closed.set()

    def _answer(self, frame):
        answered = [outcome.lease for outcome in frame.outcomes]
        named = answered + [progress.lease for progress in frame.progress]
        limited = self._limit_receipts and frame.HasField("max_in_flight")
        self.send(
            max_in_flight=frame.max_in_flight if limited else None,
            recorded=[x for x in answered if x in self._known and x not in self._timed_out],
            revoked=[not_held(x) for x in named if x not in self._known],
        )


def not_held(lease):
    return pb.Revocation(lease=lease, reason=pb.REVOCATION_REASON_NOT_HELD)


def handed_back(outcome):
    return outcome.defer.HasField("delay") and outcome.defer.delay.ToNanoseconds() == 0


class Gateway:
    def __init__(self, port=0, credentials=None):
        self.publishes = []
        self.publish_metadata = {}
        self.on_publish = self.store
        self._sequence = 0
        self._calls = queue.SimpleQueue()
        self._server = grpc.server(
            ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", 16 << 20)]
        )
        worker_pb2_grpc.add_WorkerServiceServicer_to_server(self, self._server)
        publisher_pb2_grpc.add_PublisherServiceServicer_to_server(self, self._server)
        if credentials:
            self.port = self._server.add_secure_port(f"127.0.0.1:{port}", credentials)
        else:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def accept(self):
        return self._calls.get(timeout=PATIENCE)

    def store(self, request, _context):
        response = publisher_pb2.PublishResponse()
        for _ in request.messages:
            self._sequence += 1
            response.results.add(stream="ORDERS", sequence=self._sequence)
        return response

    def Publish(self, request, context):
        self.publishes.append(request)
        self.publish_metadata = dict(context.invocation_metadata())
        return self.on_publish(request, context)

    def Work(self, requests, context):
        call = Call(requests, context)
        self._calls.put(call)
        while (response := call.responses.get()) is not None:
            if isinstance(response, tuple):
                context.abort(*response)
            yield response
