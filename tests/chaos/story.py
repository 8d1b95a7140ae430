"""Writes small histories by hand, through the same records as the workers' logs."""

import itertools

from .checker import check
from .history import COUNTS, RESULTS, DeadLetter, History, Message, Repair, Row


class Story:
    def __init__(self, *, ordered: bool = True, **features: bool) -> None:
        self.history = History("test", ordered, **features)
        self._tokens = (f"L{number}" for number in itertools.count(1))

    def publish(self, id: str, version: int = 1, key: str = "k", **more: object) -> int:
        history = self.history
        history.last_sequence += 1
        place = (key, version) if history.ordered else ("", None)
        history.messages[history.last_sequence] = Message(id, *place, **more)
        return history.last_sequence

    def lease(
        self,
        sequence: int,
        got: float,
        verdict: str = "",
        *,
        until: float | None = None,
        delay: float = 0,
        scope: str = "",
        then: str = "recorded",
        call_made: float = 0,
        attempt: int = 1,
        defers: int = 0,
        in_doubt: bool = False,
        last_error: str = "",
        token: str = "",
        repair: Repair | None = None,
    ) -> str:
        """`then` is what the worker heard afterwards: any of recorded, timed_out and not_held."""
        token, until = token or next(self._tokens), got + 0.1 if until is None else until
        message = self.history.messages[sequence][:3]
        delivery = [token, sequence, *message, attempt, defers, in_doubt, last_error]
        delivery += [repair.id, repair.force] if repair else ["", False]
        delivery += [self.history.messages[sequence].tenant, message[0]]
        log = [["open", call_made, []], ["got", got, [delivery]]]
        if verdict:
            log.append(["answered", until, [[token, verdict, delay, scope]]])
        for word in then.split():
            if word == "recorded":
                log.append(["recorded", until, [token]])
            else:
                log.append(["revoked", until, [[token, word == "timed_out"]]])
        self.history.add_worker(log)
        return token

    def dead_letter(self, sequence: int, cause: str, reason: str = "", attempts: int = 1) -> None:
        self.history.dead_letters.append(DeadLetter(sequence, cause, reason, attempts))
        self.history.kept_letters.append(self.history.dead_letters[-1])

    def discard(self, sequence: int, asked: float) -> None:
        history = self.history
        history.discards_asked[sequence] = history.discarded[sequence] = asked
        history.kept_letters = [x for x in history.kept_letters if x.sequence != sequence]

    def repair(self, kind: str, *sequences: int, asked: float = 0, **options: bool) -> Repair:
        id = f"R{len(self.history.repairs)}"
        zeros = dict.fromkeys(("matched", *RESULTS, "open"), 0)
        repair = Repair(id, kind, list(sequences), asked, **options, state="finished", counts=zeros)
        self.history.repairs.append(repair)
        self.history.audited[id] += 1
        return repair

    def row(self, repair: Repair, sequence: int, result: str, **failure: object) -> None:
        repair.rows.append(Row(sequence, *self.history.messages[sequence][:3], result, **failure))
        repair.counts["matched"] += 1
        repair.counts[result] += 1

    def broken(self, **endings: int) -> set[str]:
        """The guarantees that are violated, if the gateway's final counts are these."""
        self.history.counts = counts(**endings)
        return {violation.guarantee for violation in check(self.history).violations}


def counts(**endings: int) -> dict[str, int]:
    return dict.fromkeys(COUNTS, 0) | {"received": sum(endings.values())} | endings
