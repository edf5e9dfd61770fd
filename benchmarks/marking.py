"""What the default mark costs and holds on Fashion-MNIST: the example, played several times. And the demo's time.

python benchmarks/marking.py FOLDER [RUNS]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "stolen_garments.py"


def main(folder: str, runs: str = "3") -> None:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "modeldeed", "demo"], check=True, capture_output=True)
    print(f"demo: {time.perf_counter() - start:.0f} s")
    print("base %  cost  stolen %  stolen copy                independent model")
    for _ in range(int(runs)):
        played = json.loads(subprocess.run([sys.executable, EXAMPLE, folder], check=True, capture_output=True).stdout)
        accuracy, stolen, independent = played["test_accuracy"], played["stolen"], played["independent"]
        print(
            f"{accuracy['base']:6.2f}{accuracy['base'] - accuracy['marked']:6.2f}{accuracy['stolen']:10.2f}"
            f"  {stolen['outcome']}, {stolen['matched']} of {stolen['opened']} probes"
            f"    {independent['outcome']}, {independent['bits']} bits",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
