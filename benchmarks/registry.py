"""How fast a registry gives durable receipts, as ratios to floors measured in the same run.

python benchmarks/registry.py [--json] [--database URL_OF_AN_EMPTY_ONE] [--growth 1000000]
"""

import argparse
import json
import tempfile
from pathlib import Path

from traffic import growth, throughput


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--database", help="an empty PostgreSQL database, in place of SQLite")
    parser.add_argument("--growth", type=int, metavar="ENTRIES", help="compare a log of this size with a tenth of it")
    parser.add_argument("--folder", default=".", help="where the logs go for a while; it must be on a real disk")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=options.folder) as scratch:
        folder = Path(scratch).resolve()
        if options.growth:
            figures = growth.measure(folder, options.growth)
        else:
            figures = throughput.measure(folder / "registry", options.database)
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 2))
    print(json.dumps(rounded) if options.json else "\n".join(f"{name:24}{value}" for name, value in rounded.items()))


if __name__ == "__main__":
    main()
