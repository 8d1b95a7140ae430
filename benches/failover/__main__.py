"""The command behind `make bench-failover`. It needs ACKGATE_BIN, and nats-server on the PATH."""

import argparse
import contextlib
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Rig

from . import cost, pauses


@contextlib.contextmanager
def rig() -> Iterator[Rig]:
    with (
        tempfile.TemporaryDirectory(prefix="ackgate-bench-") as folder,
        contextlib.closing(Rig(Path(folder))) as rig,
    ):
        try:
            yield rig
        except Exception:
            for title, output in rig.evidence():
                print(f"--- {title}\n{output}", file=sys.stderr)
            raise


def main() -> None:
    parser = argparse.ArgumentParser(prog="failover", description=__doc__)
    parser.add_argument("--ids", type=int, default=1_000_000, help="done ids in the ledger")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves the pauses out")
    parser.add_argument("--subscriptions", type=int, default=200, help="0 leaves the costs out")
    args = parser.parse_args()
    # As Ctrl-C does, it unwinds the benchmark, which ends its processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if args.rounds:
        with rig() as cluster:
            pauses.measure(cluster, args.ids, args.rounds)
    if args.subscriptions:
        with rig() as single:
            cost.measure(single, args.subscriptions)


if __name__ == "__main__":
    main()
