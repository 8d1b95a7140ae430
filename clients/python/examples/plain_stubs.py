"""A worker on generated stubs alone: python plain_stubs.py ADDRESS SUBSCRIPTION"""

import queue
import sys

import grpc

from ackgate.v1 import worker_pb2 as pb
from ackgate.v1.worker_pb2_grpc import WorkerServiceStub

address, subscription = sys.argv[1:]
requests = queue.SimpleQueue()
requests.put(pb.WorkRequest(open=pb.Open(subscription=subscription, max_in_flight=10)))

with grpc.insecure_channel(address) as channel:
    for frame in WorkerServiceStub(channel).Work(iter(requests.get, None)):
        for delivery in frame.deliveries:
            try:
                print(delivery.id, flush=True)  # The work goes here.
                outcome = pb.Outcome(lease=delivery.lease, ack=pb.Ack())
            except Exception as error:
                outcome = pb.Outcome(lease=delivery.lease, nak=pb.Nak(reason=repr(error)))
            requests.put(pb.WorkRequest(outcomes=[outcome]))
