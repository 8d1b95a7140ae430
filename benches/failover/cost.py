"""What a subscription without traffic costs one replica and its server. It reads Linux's /proc."""

import contextlib
import http.client
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from harness import Gateway, NatsServer, Rig, eventually
from harness.ports import HOST
from harness.process import Process

from . import worker

# Seconds.
SETTLE = 5.0
SPAN = 15.0
PATIENCE = 180.0


def measure(rig: Rig, count: int) -> None:
    monitor = f"{HOST}:{rig.ports.claim()}"
    nats = rig.nats_server(f'http: "{monitor}"').start()
    with contextlib.closing(rig.jetstream(nats)) as client:
        client.stream("ORDERS").create()
    gateway = rig.gateway(nats, {}).start()
    none = _usage(gateway, nats, monitor)

    names = [f"s{number}" for number in range(count)]
    tables = {name: {"stream": "ORDERS", "subjects": [f"orders.{name}"]} for name in names}
    gateway.terminate()
    gateway.config = {"subscriptions": tables}
    gateway.start()
    _wait_for(gateway, count, workers=0)
    idle = _usage(gateway, nats, monitor)

    rig.process("worker").spawn(sys.executable, worker.__file__, gateway.address, *names)
    _wait_for(gateway, count, workers=1)
    attached = _usage(gateway, nats, monitor)

    print(f"One replica with {count} subscriptions and no traffic, on one NATS server")
    titles = ("with none", "all idle", "each", "a worker on all", "each")
    print(f"  {'':28}" + "".join(f"{title:>17}" for title in titles))
    for name, base in none.items():
        totals = (idle[name], attached[name])
        cells = "".join(f"{total:17.1f}{(total - base) / count:17.3f}" for total in totals)
        print(f"  {name:28}{base:17.1f}{cells}")


def _wait_for(gateway: Gateway, count: int, workers: int) -> None:
    def ready() -> int:
        up = (s for s in gateway.statuses() if s["blocked_by"] in (None, "no_workers"))
        return sum(s["state"] != "starting" and s["workers"] == workers for s in up)

    eventually(ready, lambda found: found == count, timeout=PATIENCE)


def _usage(gateway: Gateway, nats: NatsServer, monitor: str) -> dict[str, float]:
    time.sleep(SETTLE)
    before = [_cpu_seconds(gateway), _cpu_seconds(nats)]
    time.sleep(SPAN)
    jetstream = _ask(monitor, "/jsz")
    return {
        "replica: resident MiB": _resident_mib(gateway),
        "replica: CPU, % of a core": 100 * (_cpu_seconds(gateway) - before[0]) / SPAN,
        "NATS: connections": _ask(monitor, "/varz")["connections"],
        "NATS: streams": jetstream["streams"],
        "NATS: consumers": jetstream["consumers"],
        "NATS: resident MiB": _resident_mib(nats),
        "NATS: CPU, % of a core": 100 * (_cpu_seconds(nats) - before[1]) / SPAN,
    }


def _ask(monitor: str, path: str) -> Any:
    with contextlib.closing(http.client.HTTPConnection(monitor, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


def _cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _resident_mib(process: Process) -> float:
    pages = Path(f"/proc/{process.pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE") / 2**20
