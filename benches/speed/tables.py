"""Turns results into the Markdown that is printed, and that the docs hold."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from .results import Results
from .rows import LATENCY_TARGETS, ROWS, SIDES, Row

Runs = list[dict[str, Any]]
GROWTH_TITLES = {
    "ids": "done ids",
    "keys": "keys",
    "waiting": "waiting messages",
    "workers": "workers",
    "subscriptions": "busy subscriptions",
}
# The kinds of aim that a finding of `flow` may have.
AIMS = {
    "least": ("at least", operator.ge),
    "most": ("at most", operator.le),
    "under": ("under", operator.lt),
}


@dataclass(frozen=True)
class Comparison:
    row: Row
    through: list[float]
    against: list[float]

    @property
    def titles(self) -> tuple[str, str]:
        against = SIDES[self.row.against].title if self.row.against else "the ideal"
        return SIDES[self.row.through].title, against

    @property
    def ratio(self) -> float:
        return median(self.through) / median(self.against)


def comparisons(results: Results) -> list[Comparison]:
    """The rows of throughput whose sides have both been measured."""
    rates = {name: _column(runs, "per_second") for name, runs in results["figures"].items()}
    found = []
    for row in ROWS:
        side = SIDES[row.through]
        if row.through not in rates or side.setup.pace:
            continue
        if row.against is None:
            ideal = 1000 * side.program.slots / side.program.handler_ms
            found.append(Comparison(row, rates[row.through], [ideal]))
        elif row.against in rates:
            found.append(Comparison(row, rates[row.through], rates[row.against]))
    return found


def pairs(results: Results) -> dict[str, str]:
    def cells(one: Comparison) -> list[str]:
        rates = (_spread(one.through, _thousands), _spread(one.against, _thousands))
        sides = [cell for side in zip(one.titles, rates, strict=True) for cell in side]
        return [f"`{one.row.name}`", *sides, f"**{one.ratio:.2f}**"]

    def aim(one: Comparison, target: float) -> str:
        short = 1 - one.ratio / target
        return f"{target:g}" + (f", missed by {max(short, 0.01):.0%}" if short > 0 else ", met")

    every = comparisons(results)
    head = ["Row", "Through Ackgate", "k/s", "Against", "k/s", "Ratio"]
    aimed = ([*cells(one), aim(one, one.row.target)] for one in every if one.row.target)
    return {
        "throughput": _table([*head, "Aim"], aimed),
        "latency": _latency(results["figures"]),
        "more": _table(head, (cells(one) for one in every if not one.row.target)),
        "cost": _cost(results["figures"]),
    }


def headline(results: Results) -> str:
    shown = (one for one in comparisons(results) if one.row.target)
    rows = ([*one.titles, f"{one.ratio:.2f}"] for one in shown)
    return _table(["Through Ackgate", "Against", "Ratio of throughput"], rows)


def _latency(figures: dict[str, Runs]) -> str:
    if not {"latency", "latency-direct"} <= figures.keys():
        return ""
    rows = []
    for title, (field, target) in zip(("median", "p99"), LATENCY_TARGETS.items(), strict=True):
        through, direct = (_column(figures[name], field) for name in ("latency", "latency-direct"))
        added = median(through) - median(direct)
        verdict = "met" if added <= target else f"missed by {added - target:.2f}"
        cells = (_spread(side, "{:.2f}".format) for side in (through, direct))
        rows.append([title, *cells, f"**{added:.2f}**", f"at most {target:g}, {verdict}"])
    return _table(["Publish to handler, ms", "Rust worker", "async-nats", "Added", "Aim"], rows)


def _cost(figures: dict[str, Runs]) -> str:
    rows = (
        [
            f"`{name}`",
            *_by_part(figures[name], "cpu_us", 1),
            *_by_part(figures[name], "peak_mib", 0),
        ]
        for name in SIDES
        if name in figures
    )
    return _table(["Side", "µs: NATS", "gateway", "worker", "MiB: NATS", "gateway", "worker"], rows)


def _by_part(runs: Runs, field: str, digits: int) -> list[str]:
    """A forwarder's figure follows that of the owner."""

    def cell(*parts: str) -> str:
        medians = (median(run[field][p] for run in runs) for p in parts if p in runs[0][field])
        return " + ".join(f"{value:,.{digits}f}" for value in medians)

    return [cell("nats"), cell("gateway", "forwarder"), cell("worker")]


def growth(results: Results) -> dict[str, str]:
    figures, costs, ledgers = results["figures"], [], []
    for name, title in GROWTH_TITLES.items():
        for size, found in figures.get(name, {}).items():
            what, runs = f"{int(size):,} {title}", found["runs"]
            rate = _spread(_column(runs, "per_second"), _thousands)
            peak = _by_part(runs, "peak_mib", 0)[1]
            costs.append([what, rate, *_by_part(runs, "cpu_us", 1), peak])
            if "bytes_each" in found:
                takeover = _spread(found["takeover_seconds"], "{:.2f}".format)
                sizes = (f"{found[field]:,.0f}" for field in ("bytes_each", "ledger_mib"))
                pauses = (f"{found[f'{when}_pause_ms']:,.0f}" for when in ("compaction", "growing"))
                ledgers.append([what, *sizes, takeover, *pauses])
    backlogs = (
        [f"{int(size):,}", *(f"{found['resident_mib'][end]:.1f}" for end in (0, -1))]
        for size, found in figures.get("backlog", {}).items()
    )
    pauses_head = ["Longest pause, ms: compacting", "growing"]
    return {
        "growth": _table(["With", "k/s", "µs: NATS", "gateway", "worker", "Gateway MiB"], costs),
        "ledger": _table(["With", "Bytes each", "Ledger MiB", "Load, s", *pauses_head], ledgers),
        "backlog": _table(["Backlog", "Gateway MiB, first second", "last second"], backlogs),
    }


def soak(results: Results) -> dict[str, str]:
    figures = results["figures"]
    samples, step = figures["samples"], len(figures["samples"]) // 4
    quarters = [samples[start : start + step] for start in range(0, 4 * step, step)]
    ends = [f"{figures['minutes'] * quarter / 4:g}" for quarter in range(5)]
    head = [f"{figures['messages']:,} messages; minutes", *map("{} to {}".format, ends, ends[1:])]
    titles = {"gateway_mib": "Gateway MiB", "ledger_mib": "Ledger MiB", "unsettled": "Unsettled"}
    rows = (
        [title, *(_spread(_column(quarter, field), "{:,.0f}".format) for quarter in quarters)]
        for field, title in titles.items()
    )
    return {"soak": _table(head, rows)}


def flow(results: Results) -> dict[str, str]:
    rows = (
        flow_cells(row, one) for row, findings in results["figures"].items() for one in findings
    )
    return {"flow": _table(["Row", "What", "Measured", "Aim"], rows)}


def flow_cells(row: str, finding: dict[str, Any]) -> list[str]:
    if "failure" in finding:
        return [f"`{row}`", f"The run failed: {finding['failure']}", "", "**missed**"]
    value, aim = finding["value"], ""
    for kind, (words, holds) in AIMS.items():
        if kind in finding:
            verdict = "met" if holds(value, finding[kind]) else "**missed**"
            aim = f"{words} {finding[kind]:,g}, {verdict}"
    digits = 0 if isinstance(value, int) or value >= 100 else 1 if value >= 10 else 3
    return [f"`{row}`", finding["what"], f"{value:,.{digits}f}", aim]


def _column(runs: Runs, field: str) -> list[float]:
    return [run[field] for run in runs]


def _thousands(rate: float) -> str:
    return f"{rate / 1000:.{0 if rate >= 30_000 else 1 if rate >= 3000 else 2}f}"


def _spread(values: list[float], show: Callable[[float], str]) -> str:
    middle = show(median(values))
    return f"{middle} ({show(min(values))}-{show(max(values))})" if len(values) > 1 else middle


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if it has no rows."""
    lines = ["| " + " | ".join(row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if lines[1:] else ""


OF_KIND = {"pairs": pairs, "growth": growth, "soak": soak, "flow": flow}
