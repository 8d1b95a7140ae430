"""The command behind `make chaos`. It needs ACKGATE_BIN, and nats-server on the PATH."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from .report import report
from .run import run


def main() -> int:
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--messages", type=int, default=1_000_000, help="beside the backlogs")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=3, help="of NATS")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a good run too")
    parser.add_argument("--judge", type=Path, metavar="FOLDER", help="only judge kept logs again")
    args = parser.parse_args()
    if args.judge:
        return 0 if report(args.judge) else 1

    # As Ctrl-C does, these unwind the run, which ends its processes.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix=f"ackgate-chaos-{args.seed}-")).resolve()
    print(f"seed {args.seed}, {args.messages} messages, logs in {folder}", flush=True)
    started = time.monotonic()
    run(folder, args.seed, args.messages, args.faults, args.nodes)
    held = report(folder)
    print(f"took {time.monotonic() - started:.0f} s")
    if held and not args.keep:
        shutil.rmtree(folder)
    else:
        print(f"the logs are kept in {folder}")
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
