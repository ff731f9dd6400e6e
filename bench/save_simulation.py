"""Runs draws through simulate_saves.c, and judges each. Exits with 1 if one goes wrong."""

import argparse
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from save_draws import Draw, draw
from save_judge import Verdict, judge

SLACK_MS = 500  # for the next line of output, and the next look at the folder


def simulate(program: Path, seeds: Iterable[int], *options: str) -> Iterator[tuple[Draw, Verdict]]:
    pipe = subprocess.PIPE
    with subprocess.Popen([program, *options], stdin=pipe, stdout=pipe, text=True) as child:
        assert child.stdin and child.stdout
        for seed in seeds:
            trial = draw(seed)
            lines = "".join("\t".join(map(str, step)) + "\n" for step in trial.steps)
            child.stdin.write(f"{trial.hosts}\n{lines}\n")
            child.stdin.flush()
            found = {}
            while line := child.stdout.readline().rstrip("\n"):
                path, save, is_whole = line.split("\t")
                found[path] = (int(save), is_whole == "1")
            yield trial, judge(trial, found, SLACK_MS)
    if child.returncode:
        raise RuntimeError(f"{program} exited with {child.returncode}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1, help="of the first")
    parser.add_argument("--program", type=Path, default=Path("build/simulate_saves"))
    parser.add_argument("--verbose", action="store_true", help="print each step and verdict")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    seeds = range(args.seed, args.seed + args.trials)
    for trial, verdict in simulate(args.program, seeds, *["--verbose"] * args.verbose):
        counts.update(broken=bool(verdict.broken), lost=verdict.lost, restored=verdict.restored > 0)
        if args.verbose:
            print(*(step for step in trial.steps if step.verb != "print"), sep="\n")
        if verdict.broken or verdict.lost or args.verbose:
            print(trial.seed, verdict, trial.hosts, trial.traits, file=sys.stderr)
    print("| Simulated trials | Gave a save | Broken restore | Lost a save |\n|--:|--:|--:|--:|")
    print(f"| {args.trials} | {counts['restored']} | {counts['broken']} | {counts['lost']} |")
    return counts["broken"] + counts["lost"] > 0


if __name__ == "__main__":
    sys.exit(main())
