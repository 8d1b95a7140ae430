"""The two subscriptions under test. Gateways, workers and the checker all go by these values."""

# With id, key, version and order, on a stream that keeps its messages.
ORDERS = "orders"
# With ids alone, on a work queue: a message that is acked too early is gone for good.
JOBS = "jobs"
SUBSCRIPTIONS = (ORDERS, JOBS)

# Seconds.
TIMEOUT = 4.0
BACKOFF = 0.3
MAX_ATTEMPTS = 5
# How the gateway's reason for a timeout starts.
TIMEOUT_REASON = "no outcome or progress"


def stream_of(subscription: str) -> str:
    return subscription.upper()


def shares(messages: int) -> dict[str, int]:
    jobs = messages // 3
    return {ORDERS: messages - jobs, JOBS: jobs}


def gateway_config(messages: int) -> dict:
    common = {
        "id": "json:/id",
        "timeout": f"{TIMEOUT * 1000:.0f}ms",
        "backoff": [f"{BACKOFF * 1000:.0f}ms"],
        "max_attempts": MAX_ATTEMPTS,
        # No id may leave the window.
        "dedupe_max_ids": max(messages, 1_000_000),
    }
    keyed = {"key": "json:/key", "version": "json:/version", "ordered": True}
    return {
        "shutdown_grace": "4s",
        "subscriptions": {
            ORDERS: {"stream": stream_of(ORDERS), **common, **keyed},
            JOBS: {"stream": stream_of(JOBS), **common},
        },
    }
