"""Real processes on loopback, and the means to drive, watch and disturb them."""

from .gateway import SUBSCRIPTION, Gateway
from .jetstream import Consumer, JetStream, JetStreamError, Stream
from .nats_server import NatsServer
from .proxy import ACKS, DEAD_LETTERS, LEDGER, PULLS, Proxy
from .rig import Rig
from .waiting import PATIENCE, eventually, throughout
from .worker import Delivery, Worker, ack, defer, duration, nak, terminate

__all__ = [
    "ACKS",
    "DEAD_LETTERS",
    "LEDGER",
    "PATIENCE",
    "PULLS",
    "SUBSCRIPTION",
    "Consumer",
    "Delivery",
    "Gateway",
    "JetStream",
    "JetStreamError",
    "NatsServer",
    "Proxy",
    "Rig",
    "Stream",
    "Worker",
    "ack",
    "defer",
    "duration",
    "eventually",
    "nak",
    "terminate",
    "throughout",
]
