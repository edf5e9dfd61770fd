"""Kill a loaded registry again and again, and count what it lost or forked. Exits with 1 if it did either.

python benchmarks/faults.py [--kills 200] [--database sqlite|postgres]

SIGKILL goes to the worker, the parent and both, in turn. It leaves the kernel's cache alone, so this is no power cut.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import postgres
from support.load import kill_under_load

DATABASES = ("sqlite", "postgres")


def survives(name: str, kills: int, seed: int) -> bool:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "registry"
        database = stack.enter_context(postgres.cluster()).new_database() if name == "postgres" else None
        found, statuses = kill_under_load(folder, database, kills, seed)
    errors = sum(count for status, count in statuses.items() if status not in (200, None))
    print(
        f"{name}: kills {kills}, acknowledged {found.acknowledged}, lost {len(found.lost)},"
        f" checkpoints {found.checkpoints}, forked {len(found.forked)}, entries {found.entries},"
        f" unanswered {statuses[None]}, errors {errors}, audit {found.audit_failure or 'holds'}",
        flush=True,
    )
    return bool(found.holds and found.acknowledged and not errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200, help="for each database")
    parser.add_argument("--database", choices=DATABASES, help="both, if left out")
    parser.add_argument("--seed", type=int, default=0, help="of the moments to kill at")
    options = parser.parse_args()
    names = [options.database] if options.database else DATABASES
    if options.kills < 1:
        parser.error("--kills is at least 1")
    if "postgres" in names and not postgres.PROGRAMS:
        parser.error("PostgreSQL is not installed; install it, or give --database sqlite")
    results = [survives(name, options.kills, options.seed) for name in names]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
