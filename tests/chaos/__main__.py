"""python -m tests.chaos [--messages N] [--faults N] [--seed S]"""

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
from tests.chaos.run import Options, Run
from tests.support.kafka_broker import Kafka
from tests.support.own_postgres import own_postgres


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=chaos.__doc__)
    parser.add_argument("--messages", type=int, default=Options.messages, help="jobs, besides their receipts")
    parser.add_argument("--faults", type=int, default=Options.faults, help="kills and freezes")
    parser.add_argument("--seed", type=int, default=Options.seed, help="fixes the strikes and planted faults")
    options = Options(**vars(parser.parse_args()))
    if options.messages < 100 or options.faults < 0:
        parser.error("give at least 100 messages, and 0 or more faults")
    # A developer's own variables may name real servers.
    for name in [name for name in os.environ if name.startswith(("EPISODED_", "ACTIVEMQ_", "SWF_"))]:
        del os.environ[name]

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # the producer would log every retry

    folder = Path(tempfile.mkdtemp(prefix="episoded-chaos-"))
    print(f"{options}\nlogs and data are in {folder}, which is kept if the run fails", flush=True)
    with Kafka(folder / "kafka") as kafka, own_postgres(folder) as postgres:
        run = Run(options, kafka, postgres, folder, partial(print, flush=True))
        complaints = asyncio.run(run.complaints())
    for check, found in complaints.items():
        print(f"{'FAILED' if found else 'ok':<7}{check}", *found, sep="\n         ")
    if any(complaints.values()):
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
