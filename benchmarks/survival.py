"""What the default mark survives, beside plain Adi triggers at about the same cost in accuracy.

python benchmarks/survival.py FOLDER [--results DIR] [--data ...] [--architecture ...] [--seed ...] [--mark ...]

FOLDER holds Fashion-MNIST, and the diamonds come from Debian's r-cran-ggplot2. Each finished run is kept, so the same
command resumes, and `--table` prints what there is. After a change to the mark or the attacks, delete DIR/*.json.
"""

import argparse
import multiprocessing
import sys
import traceback
from functools import partial
from pathlib import Path

import torch
from surviving import table, tasks
from surviving.playing import Play


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--results", type=Path, default=Path(".benchmark-survival"))
    parser.add_argument("--data", nargs="+", choices=tasks.ARCHITECTURES, default=list(tasks.ARCHITECTURES))
    parser.add_argument("--architecture", nargs="+", choices=(every := tasks.ARCHITECTURES["garments"]), default=every)
    parser.add_argument("--seed", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--mark", nargs="+", choices=table.MARKS, default=table.MARKS)
    parser.add_argument("--jobs", type=int, default=1, help="processes, of one thread each")
    parser.add_argument("--table", action="store_true", help="run nothing, and print the runs that have finished")
    options = parser.parse_args()
    (options.results / "models").mkdir(parents=True, exist_ok=True)
    plays = [
        Play(data, architecture, seed, options.results, options.folder)
        for seed in options.seed
        for data in options.data
        # The slowest first, so that the processes end together.
        for architecture in reversed(tasks.ARCHITECTURES[data])
        if architecture in options.architecture
    ]
    marks = [mark for mark in table.MARKS if mark in options.mark]
    left = [] if options.table else [play for play in plays if not all(map(play.stored, marks))]
    finished = []
    if left:
        with multiprocessing.get_context("spawn").Pool(min(options.jobs, len(left))) as pool:
            finished = pool.map(partial(finish, marks), left, chunksize=1)
            pool.close()
            pool.join()
    for data in options.data:
        runs = [run for play in plays if play.data == data for run in map(play.stored, marks) if run]
        print(f"{data}: {tasks.CREDITS[data]}")
        print(*(table.lines(runs, tasks.ARCHITECTURES[data]) if runs else ["no run has finished"]), "", sep="\n")
    print(table.KEY)
    if failed := [play.name for play, done in zip(left, finished, strict=True) if not done]:
        print(f"These failed, and are not in the table: {', '.join(failed)}")
    return bool(failed)


def finish(marks: list[str], play: Play) -> bool:
    """One run that fails, as when the mark is refused, does not take the others with it."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        for mark in marks:
            if not play.stored(mark):
                play.play(mark)
    except Exception:
        traceback.print_exc()
        return False
    return True


if __name__ == "__main__":
    sys.exit(main())
