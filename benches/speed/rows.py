"""What `make bench` compares. A side's count makes its run last about two seconds on two cores."""

from dataclasses import dataclass

from .programs import Program
from .stage import Setup

ORDERED = {"key": "json:/key", "version": "json:/version", "ordered": True}
# The default `max_in_flight`.
SLOTS = 1000
# As many as the gateway has for such a worker, with its read-ahead.
BATCH = 2000


@dataclass(frozen=True)
class Side:
    title: str
    program: Program
    count: int
    setup: Setup = Setup()  # noqa: RUF009 - it is frozen
    ordered: bool = False
    forwarded: bool = False
    # The share of the messages that is not timed.
    warm_up: float = 0.2


@dataclass(frozen=True)
class Row:
    name: str
    # Keys of SIDES. With nothing to go against, it is the ideal: slots over the handler's time.
    through: str
    against: str | None
    # The ratio that is aimed at.
    target: float | None = None


WORKER = Program("rust", "worker", SLOTS)
DIRECT = Program("rust", "direct", BATCH)
DIY = Program("rust", "diy", 256)
NO_STATE = "async-nats, no state"

PACED = Setup(pace=1000)
R3 = Setup(replicas=3)
SYNC = Setup(sync_always=True)
TLS = Setup(tls=True)
KIB_64 = Setup(payload_bytes=64 << 10)
MIB_1 = Setup(payload_bytes=1 << 20)

# In the order in which a round runs them, so that the sides of a row are close in time.
SIDES = {
    "rust-diy": Side("Rust, dedupe by KV", DIY, 100_000),
    "rust": Side("Rust worker", WORKER, 300_000),
    "rust-direct": Side(NO_STATE, DIRECT, 600_000),
    "ordered": Side("Rust worker, 10,000 keys, versions, order", WORKER, 250_000, ordered=True),
    "forwarded": Side("Rust worker, forwarded", WORKER, 250_000, forwarded=True),
    "python-diy": Side("Python, dedupe by KV", Program("python", "diy", 256), 15_000),
    "python-fetch": Side("nats-py `fetch`, no state", Program("python", "direct", 256), 60_000),
    "python": Side("Python SDK, async handler", Program("python", "worker", SLOTS), 150_000),
    "python-pull": Side(
        "nats-py, pulls by hand, no state", Program("python", "pull", BATCH), 150_000
    ),
    "typescript": Side(
        "TypeScript SDK", Program("typescript", "worker", SLOTS), 300_000, warm_up=0.35
    ),
    "typescript-direct": Side(
        "nats.js `consume`, no state", Program("typescript", "direct", BATCH), 500_000, warm_up=0.35
    ),
    "go": Side("Go SDK", Program("go", "worker", SLOTS), 250_000),
    "go-direct": Side("nats.go `Consume`, no state", Program("go", "direct", BATCH), 500_000),
    "java": Side("Java SDK, async handler", Program("java", "worker", SLOTS), 500_000, warm_up=0.6),
    "java-direct": Side(
        "jnats `consume`, no state", Program("java", "direct", BATCH), 500_000, warm_up=0.6
    ),
    "slots": Side("Go SDK, 1,000 slots, 50 ms handler", Program("go", "worker", SLOTS, 50), 50_000),
    "one-slot": Side("Rust worker, one slot", Program("rust", "worker", 1), 8_000),
    "one-slot-direct": Side("async-nats, pulls of one", Program("rust", "direct", 1), 16_000),
    "latency": Side("Rust worker, 1,000 a second", WORKER, 3_000, PACED),
    "latency-direct": Side("async-nats, 1,000 a second", DIRECT, 3_000, PACED),
    "r3": Side("Rust worker, three replicas of storage", WORKER, 180_000, R3),
    "r3-direct": Side(NO_STATE, DIRECT, 300_000, R3),
    "sync-diy": Side("Rust, dedupe by KV", DIY, 5_000, SYNC),
    "sync": Side("Rust worker, `sync_interval: always`", WORKER, 250_000, SYNC),
    "sync-direct": Side(NO_STATE, DIRECT, 500_000, SYNC),
    "tls": Side("Rust worker, TLS on both hops", WORKER, 250_000, TLS),
    "tls-direct": Side(NO_STATE, DIRECT, 500_000, TLS),
    # The baselines ask for 16 MiB at once, which is about what the gateway holds.
    "64k": Side("Rust worker, 64 KiB messages", WORKER, 16_000, KIB_64),
    "64k-direct": Side(NO_STATE, Program("rust", "direct", 256), 16_000, KIB_64),
    "1m": Side("Rust worker, 1 MiB messages", WORKER, 1_000, MIB_1),
    "1m-direct": Side(NO_STATE, Program("rust", "direct", 16), 1_000, MIB_1),
}

ROWS = [
    Row("rust", "rust", "rust-direct", 0.6),
    Row("ordered", "ordered", "rust-direct", 0.45),
    Row("rust-diy", "rust", "rust-diy", 2.5),
    Row("python-diy", "python", "python-diy", 7),
    Row("python", "python", "python-fetch", 1.5),
    Row("typescript", "typescript", "typescript-direct", 1.0),
    Row("go", "go", "go-direct", 0.6),
    Row("slots", "slots", None, 0.9),
    Row("latency", "latency", "latency-direct"),
    Row("python-pull", "python", "python-pull"),
    Row("java", "java", "java-direct"),
    Row("r3", "r3", "r3-direct"),
    Row("sync", "sync", "sync-direct"),
    Row("sync-diy", "sync", "sync-diy"),
    Row("tls", "tls", "tls-direct"),
    Row("forwarded", "forwarded", "rust-direct"),
    Row("64k", "64k", "64k-direct"),
    Row("1m", "1m", "1m-direct"),
    Row("one-slot", "one-slot", "one-slot-direct"),
]

# Milliseconds that the gateway may add.
LATENCY_TARGETS = {"p50_ms": 0.5, "p99_ms": 3.0}
