"""python -m tests.chaos [--messages N] [--faults N] [--seed S] [--bus B] [--shape S]"""

import argparse
import asyncio
import logging
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests import chaos
from tests.chaos.buses import BUSES
from tests.chaos.run import Options, Run
from tests.chaos.shapes import SHAPES
from tests.support.own_postgres import own_postgres

# Each bus, and each shape of traffic, at least once.
RUNS = [("cluster", "batches"), ("cluster", "tiny"), ("kafka", "interleaved"), ("artemis", "batches")]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=chaos.__doc__)
    parser.add_argument(
        "--messages", type=int, default=Options.messages, help="jobs in each run, besides receipts"
    )
    parser.add_argument("--faults", type=int, default=Options.faults, help="strikes in each run")
    parser.add_argument("--seed", type=int, default=Options.seed, help="fixes the strikes and planted faults")
    parser.add_argument(
        "--bus", choices=BUSES, help="one run, on this bus; cluster is Kafka with three nodes"
    )
    parser.add_argument("--shape", choices=SHAPES, help="one run, with this shape of traffic")
    given = parser.parse_args()
    if given.messages < max(100, given.faults) or given.faults < 0:
        parser.error("give at least 100 messages, and from 0 faults to as many as messages")
    # A developer's own variables may name real servers.
    for name in [name for name in os.environ if name.startswith(("EPISODED_", "ACTIVEMQ_", "SWF_"))]:
        del os.environ[name]

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # the producer would log every retry

    runs = [(given.bus or "cluster", given.shape or "batches")] if given.bus or given.shape else RUNS
    passed = [
        one_run(bus, Options(given.messages, given.faults, given.seed, shape=shape)) for bus, shape in runs
    ]
    return 0 if all(passed) else 1


def one_run(bus, options):
    folder = Path(tempfile.mkdtemp(prefix="episoded-chaos-"))
    print(f"\n{bus}: {options}\nlogs and data are in {folder}, which is kept if the run fails", flush=True)
    with BUSES[bus].broker_type(folder / "broker") as broker, own_postgres(folder) as postgres:
        run = Run(options, BUSES[bus](broker), postgres, folder, partial(print, flush=True))
        complaints = asyncio.run(run.complaints())
    for check, found in complaints.items():
        print(f"{'FAILED' if found else 'ok':<7}{check}", *found, sep="\n         ", flush=True)
    if not any(complaints.values()):
        shutil.rmtree(folder)
    return not any(complaints.values())


if __name__ == "__main__":
    sys.exit(main())
