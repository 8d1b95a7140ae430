"""The seeded messages: bursts on a key, shuffled versions, duplicates, failures, backlogs."""

import heapq
import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

from .settings import EMBARGOED, MAX_ATTEMPTS, METERED, NARROW, ORDERS, PAUSED, WITH_TENANTS
from .waves import BACKLOG, HEAD_START, waves

KEYS = 1000
DUPLICATES = 0.06
SHUFFLED_BURSTS = 0.3
# By a key's number, modulo 250. The narrow tenant has few keys, or a long run would wait for it.
TENANT_OF_KEY = [NARROW, METERED, METERED, "", *(f"t{number % 16}" for number in range(246))]
# How many steady messages have an embargo, and its seconds.
EMBARGOES, EMBARGO = 0.03, (0.5, 7.0)
BACKLOG_KEYS = 2000

# A letter for each step of a message at a worker; the step after the last is acked. n: nak with a
# delay. b: nak for the backoff. d: defer. t: terminate. h: hang until revoked. s: ack slowly.
# T: defer its tenant. S: defer the subscription.
PLANS = {
    "": 9600,
    "s": 100,
    "n": 100,
    "b": 40,
    "d": 60,
    "ndn": 30,
    "dds": 20,
    "T": 20,
    "S": 2,
    "t": 20,
    "nt": 10,
    "b" * MAX_ATTEMPTS: 10,
    "h": 3,
    "nhd": 2,
}
# In a repair far more fail, so that even a small one has every result.
PLANS_IN_REPAIRS = PLANS | {"": 1500, "t": 150}
PLANS_IN_BACKLOGS = {"": 2000, "n": 4, "d": 4, "t": 1}


class Event(NamedTuple):
    id: str
    key: str
    version: int | None
    plan: str
    tenant: str
    # Seconds from its publishing before which it must not run.
    embargo: float


def plan_in_repair(repair: str, sequence: int) -> str:
    """The same on every worker."""
    rng = random.Random(f"{repair} {sequence}")
    return rng.choices(list(PLANS_IN_REPAIRS), list(PLANS_IN_REPAIRS.values()))[0]


def timetable(name: str, seed: int, count: int, seconds: float) -> Iterator[tuple[float, Event]]:
    """`count` steady messages and the waves' backlogs, each with the second of its publishing."""
    times = (HEAD_START + seconds * number / count for number in range(count))
    steady = zip(times, _steady(name, seed), strict=False)
    return heapq.merge(_backlogs(name, seed, seconds), steady, key=lambda timed: timed[0])


def _backlogs(subscription: str, seed: int, seconds: float) -> Iterator[tuple[float, Event]]:
    """Backlogs wait for a paused tenant and for an embargo in turn.

    The gateway parks from the larger group: those that wait in line, or those that wait for a time.
    So each kind of backlog has the steady messages of its own group parked too.
    """
    rng = random.Random(f"{seed} {subscription} backlogs")
    plans, numbers = _deck(PLANS_IN_BACKLOGS), itertools.count()
    keyed, has_tenants = subscription == ORDERS, subscription in WITH_TENANTS
    for turn, wave in enumerate(waves(seconds), seed + keyed):
        is_paused = has_tenants and turn % 2 == 0
        tenant = PAUSED if is_paused else EMBARGOED if has_tenants else ""
        embargo = 0 if is_paused else wave.drain - wave.start
        for number in itertools.islice(numbers, BACKLOG):
            place = (f"{tenant}{number % BACKLOG_KEYS}", number) if keyed else ("", None)
            yield wave.start, Event(f"b{number}", *place, rng.choice(plans), tenant, embargo)


def _deck(weights: dict[str, int]) -> list[str]:
    return [plan for plan, weight in weights.items() for _ in range(weight)]


def _steady(subscription: str, seed: int) -> Iterator[Event]:
    """Without end. Copies of an id always have the same key, which the checker relies on."""
    rng = random.Random(f"{seed} {subscription}")
    plans = _deck(PLANS)
    keyed = subscription == ORDERS
    ids = (f"{subscription[0]}{number}" for number in itertools.count())
    newest = [0] * KEYS
    earlier: list[tuple[str, int, int]] = []

    def event(id: str, key: int, version: int) -> Event:
        place = (f"k{key}", version) if keyed else ("", None)
        tenant = TENANT_OF_KEY[key % len(TENANT_OF_KEY)] if subscription in WITH_TENANTS else ""
        embargo = rng.uniform(*EMBARGO) if rng.random() < EMBARGOES else 0
        return Event(id, *place, rng.choice(plans), tenant, embargo)

    while True:
        key, size = rng.randrange(KEYS), rng.randint(1, 5)
        versions = list(range(newest[key] + 1, newest[key] + size + 1))
        newest[key] += size
        if rng.random() < SHUFFLED_BURSTS:
            rng.shuffle(versions)
        for version in versions:
            earlier.append((next(ids), key, version))
            yield event(*earlier[-1])
            if rng.random() < DUPLICATES:
                # One that is still running, one from before the last fault, or one of any age.
                reach = min(rng.choice((3, 5000, len(earlier))), len(earlier))
                id, its_key, its_version = earlier[-rng.randint(1, reach)]
                if rng.random() < 0.5:
                    # Under a new version, nothing but its id can stop it.
                    its_version = newest[its_key] = newest[its_key] + 1
                yield event(id, its_key, its_version)
