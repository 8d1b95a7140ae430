"""An old replica that returns after the upgrade leaves the subscriptions alone."""

import signal

import pytest
from harness import eventually
from harness.replicas import wait_spread
from service import REPLICA_ENTRY, SUBSCRIPTION_ENTRY, Replica, wait_held_back
from traffic import NAMES, SUBSCRIPTIONS, Traffic


def wait_renewals(replica: Replica, count: int) -> None:
    """It renews its entry every second, and looks for work to claim more often than that."""
    before = len(replica.written(REPLICA_ENTRY))
    eventually(lambda: len(replica.written(REPLICA_ENTRY)) >= before + count)


@pytest.mark.parametrize("absence", ["killed", "frozen"])
def test_an_old_owner_that_returns_gets_nothing_and_changes_nothing(service, absence):
    old = service.old(SUBSCRIPTIONS).start()
    wait_spread([old], len(NAMES))
    new, second_new = service.new(SUBSCRIPTIONS).start(), service.new(SUBSCRIPTIONS)
    with Traffic(service.orders).running(new, second_new) as traffic:
        wait_spread([new, old], 2, 2)
        wait_held_back(new, old)
        name = old.owned()[0]
        early, late, deleted, kept = traffic.dead_letters(new, name, 4)
        traffic.wait_flowing()

        if absence == "killed":
            old.kill()
        else:
            old.signal(signal.SIGSTOP)
        service.wait_upgraded(new)
        new.cli("dead", "discard", name, "--id", early, "--yes")
        traffic.wait_flowing()

        stored = [service.entry(each) for each in NAMES]
        new_writes = len(new.written(SUBSCRIPTION_ENTRY))
        if absence == "killed":
            old.start()
        else:
            old.signal(signal.SIGCONT)
        for each in NAMES:
            eventually(lambda each=each: old.status(each), lambda s: "upgrade" in s["detail"])
        # Until it had read them, it may have tried a claim on a revision that it knew from before.
        assert [service.entry(each) for each in NAMES] == stored
        old_writes = old.written(SUBSCRIPTION_ENTRY)
        old.cli("pause", name, code=1)
        old.cli("delete", name, "--yes", code=1)
        old.cli("reset", name, "--ledger", "--yes", code=1)
        # The one change that 0.1.0 makes without reading the entry. The owner has to follow it.
        old.cli("dead", "discard", name, "--id", deleted, "--yes")
        assert new.dead_ids(name) == {late, kept}
        new.wait_status(name, dead_letters=2)

        # It is live for long enough to be handed its share, and there is no going back for it.
        wait_renewals(old, 4)
        traffic.wait_flowing()
        assert new.owned() == list(NAMES)
        before = len(new.written(f"ackgate.dead.{name}."))
        new.cli("dead", "discard", name, "--id", late, "--yes")
        assert 2 in {record.format for record in new.written(f"ackgate.dead.{name}.")[before:]}

        # Levelling and a shutdown pass it over, even when it is the only replica left.
        second_new.start()
        wait_spread([new, second_new], 2, 2)
        assert new.terminate() == 0
        wait_spread([second_new], len(NAMES))
        traffic.wait_flowing()
        assert second_new.terminate() == 0
        wait_renewals(old, 2)
        assert [service.entry(each).owner for each in NAMES] == [""] * len(NAMES)
        wait_spread([new.start()], len(NAMES))
        traffic.wait_flowing()

        assert old.written(SUBSCRIPTION_ENTRY) == old_writes
        entries = new.written(SUBSCRIPTION_ENTRY)[new_writes:]
        entries += second_new.written(SUBSCRIPTION_ENTRY)
        assert {entry.format for entry in entries} == {2}
        assert not {entry.owner for entry in entries} & old.ids()
        assert new.dead_ids(name) == {kept}
        traffic.finish(new)
