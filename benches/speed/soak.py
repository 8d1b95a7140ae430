"""What `make bench-soak` measures: memory under steady traffic with keys, order and retries."""

import sys
import time
from typing import Any

from . import usage
from .meter import Meter, check_counts
from .pairs import NAME
from .rows import ORDERED, WORKER
from .stage import Setup, stage

PER_SECOND = 10_000
FAIL_EVERY = 1000
SAMPLES = 120
# The source stream keeps this many.
KEPT = 2_000_000


def measure(minutes: float) -> dict[str, Any]:
    count = int(minutes * 60 * PER_SECOND)
    # The default, unless the ids would then not have turned over within the first quarter.
    ids = min(1_000_000, count // 12)
    table = ORDERED | {"backoff": ["100ms"], "dedupe_max_ids": ids}
    with stage(Setup(), max_msgs=KEPT) as on, on.service({NAME: table}) as service:
        (gateway,), consumer = service.gateways, service.consumers[NAME]
        (ledger,) = on.js.streams(f"{service.prefix}_ledger")
        meter = Meter(on, [consumer], 0, service)
        meter.worker.spawn(*WORKER.command(gateway.address, [NAME], count, fail_every=FAIL_EVERY))
        publisher = on.publisher(count, pace={"per_second": PER_SECOND, "burst": 10})
        began, samples = time.monotonic(), []
        for number in range(1, SAMPLES + 1):
            time.sleep(max(0, began + minutes * 60 * number / SAMPLES - time.monotonic()))
            meter.worker.check_alive()
            sample = {
                "minute": (time.monotonic() - began) / 60,
                "gateway_mib": usage.resident_mib(gateway),
                "ledger_mib": ledger.state()["bytes"] / 2**20,
                "unsettled": meter.unsettled(),
            }
            samples.append(sample)
            if number % 6 == 0:
                print("  ".join(f"{k} {v:,.1f}" for k, v in sample.items()), file=sys.stderr)
        on.wait_published(publisher)
        consumer.wait_settled()
        meter.finish(count)
        check_counts(service, count)
    return {"minutes": minutes, "messages": count, "ids": ids, "samples": samples}
