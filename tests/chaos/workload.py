"""The seeded messages: bursts on a key, shuffled versions, duplicates, and planned failures."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

from .settings import MAX_ATTEMPTS, ORDERS

KEYS = 1000
DUPLICATES = 0.06
SHUFFLED_BURSTS = 0.3

# A letter for each step of a message at a worker; the step after the last is acked. n: nak with a
# delay. b: nak for the backoff. d: defer. t: terminate. h: hang until revoked. s: ack slowly.
PLANS = {
    "": 9600,
    "s": 100,
    "n": 100,
    "b": 40,
    "d": 60,
    "ndn": 30,
    "dds": 20,
    "t": 20,
    "nt": 10,
    "b" * MAX_ATTEMPTS: 10,
    "h": 3,
    "nhd": 2,
}
# In a repair far more fail, so that even a small one has every result.
PLANS_IN_REPAIRS = PLANS | {"": 1500, "t": 150}


class Event(NamedTuple):
    id: str
    key: str
    version: int | None
    plan: str


def plan_in_repair(repair: str, sequence: int) -> str:
    """The same on every worker."""
    rng = random.Random(f"{repair} {sequence}")
    return rng.choices(list(PLANS_IN_REPAIRS), list(PLANS_IN_REPAIRS.values()))[0]


def events(subscription: str, seed: int) -> Iterator[Event]:
    """Without end. Copies of an id always have the same key, which the checker relies on."""
    rng = random.Random(f"{seed} {subscription}")
    plans = [plan for plan, weight in PLANS.items() for _ in range(weight)]
    keyed = subscription == ORDERS
    ids = (f"{subscription[0]}{number}" for number in itertools.count())
    newest = [0] * KEYS
    earlier: list[tuple[str, int, int]] = []

    def event(id: str, key: int, version: int) -> Event:
        place = (f"k{key}", version) if keyed else ("", None)
        return Event(id, *place, rng.choice(plans))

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
