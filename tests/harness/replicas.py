"""For tests of several gateways, and of subscriptions that `apply` manages."""

import json
import subprocess
from collections import Counter

from .gateway import SUBSCRIPTION, Gateway, to_toml
from .nats_server import NatsServer
from .rig import Rig
from .waiting import eventually


def billing(**settings) -> dict:
    """A configuration with one subscription to ORDERS."""
    return {"subscriptions": {SUBSCRIPTION: {"stream": "ORDERS", **settings}}}


def replicas(rig: Rig, nats: NatsServer, config: dict, count: int = 2) -> list[Gateway]:
    """The first owns the file's subscriptions when the others start, and keeps a single one."""
    first = rig.gateway(nats, config).start()
    for name in config.get("subscriptions", {}):
        first.wait_status(name, owner=first.address)
    return [first, *(rig.gateway(nats, config).start() for _ in range(count - 1))]


def owner_first(gateways: list[Gateway], subscription: str = SUBSCRIPTION) -> list[Gateway]:
    """Waits until all agree that one of them is the owner."""

    def owners() -> set[str]:
        return {gateway.status(subscription)["owner"] for gateway in gateways}

    addresses = {gateway.address for gateway in gateways}
    (owner,) = eventually(owners, lambda named: len(named) == 1 and named <= addresses)
    return sorted(gateways, key=lambda gateway: gateway.address != owner)


def wait_spread(gateways: list[Gateway], *loads: int) -> None:
    """Waits until the gateways own this many subscriptions, in any order."""
    __tracebackhide__ = True

    def spread() -> list[int]:
        owned = Counter(status["owner"] for status in gateways[0].statuses())
        return sorted(owned[gateway.address] for gateway in gateways)

    eventually(spread, lambda found: found == sorted(loads))


def run_apply(
    gateway: Gateway, config: dict, *flags: str, **options
) -> subprocess.CompletedProcess:
    """Takes the options of `Gateway.cli`."""
    file = gateway.folder / "applied.toml"
    file.write_text(to_toml(config) + "\n")
    return gateway.cli("apply", file, *flags, **options)


def apply(gateway: Gateway, config: dict, *flags: str, **options) -> list[dict]:
    """Returns the changes."""
    done = run_apply(gateway, config, "--json", "--yes", *flags, **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(gateway: Gateway, config: dict) -> str:
    """Asserts that a dry run and a real one both fail, and returns what the real one says."""
    run_apply(gateway, config, "--dry-run", code=1)
    return run_apply(gateway, config, "--yes", code=1).stderr.decode()
