"""Compares the search with Optuna's samplers, and Hyperband with a search that stops no trial."""

import argparse
import inspect
import json
import math
import statistics
import subprocess
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import optuna
from search_functions import DEVELOPMENT, HELD_OUT, NETWORK, Function, Range, Values, network_epochs
from table import Row, show

BUILD = Path(__file__).resolve().parents[1] / "build"
TRIALS = 100
EPOCHS = 27
LEAST_REGRET = 1e-9  # below which a ratio says nothing

# For each seed, the best loss after each trial.
Runs = list[list[float]]


@dataclass(frozen=True)
class Trial:
    loss: float
    epochs: int
    is_whole: bool
    choice_ms: float


def request(function: Function, strategy: str, seed: int, trials: int) -> dict[str, Any]:
    ranges: dict[str, list[Any]] = {}
    for name, given in function.ranges.items():
        kind = "Categorical" if given.choices else "Integer" if given.whole else "Continuous"
        scaling = "Logarithmic" if given.log else "Linear"
        bounds = {"MinValue": str(given.low), "MaxValue": str(given.high), "ScalingType": scaling}
        entry = {"Name": name, **({"Values": given.choices} if given.choices else bounds)}
        ranges.setdefault(f"{kind}ParameterRanges", []).append(entry)
    config = {
        "Strategy": strategy,
        "HyperParameterTuningJobObjective": {"Type": "Minimize", "MetricName": "loss"},
        "ResourceLimits": {"MaxNumberOfTrainingJobs": trials},
        "ParameterRanges": ranges,
        "RandomSeed": seed,
    }
    return {"HyperParameterTuningJobConfig": config, "TrainingJobDefinition": {}}


def our_trials(
    function: Function, asked: dict[str, Any], losses: Callable[[Values], Iterable[float]]
) -> Iterator[Trial]:
    pipe = subprocess.PIPE
    with subprocess.Popen([BUILD / "simulate_search"], stdin=pipe, stdout=pipe, text=True) as child:
        assert child.stdin and child.stdout
        print(json.dumps(asked), file=child.stdin, flush=True)
        while line := child.stdout.readline():
            texts, choice_ms = json.loads(line)
            values = {
                name: text if function.ranges[name].choices else json.loads(text)
                for name, text in texts.items()
            }
            curve: list[float] = []
            for loss in losses(values):
                curve.append(loss if math.isfinite(loss) else math.inf)
                print(loss, file=child.stdin, flush=True)
                if is_cut := child.stdout.readline() == "cut\n":
                    break
            else:
                print(file=child.stdin, flush=True)
            yield Trial(curve[-1], len(curve), not is_cut, choice_ms)


def draw(trial: optuna.Trial, name: str, given: Range) -> Any:
    if given.choices:
        return trial.suggest_categorical(name, given.choices)
    if given.whole:
        return trial.suggest_int(name, int(given.low), int(given.high), log=given.log)
    return trial.suggest_float(name, given.low, given.high, log=given.log)


def peer_run(function: Function, method: str, seed: int) -> list[float]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=getattr(optuna.samplers, f"{method}Sampler")(seed=seed))
    study.optimize(
        lambda trial: function.loss({n: draw(trial, n, r) for n, r in function.ranges.items()}),
        TRIALS,
    )
    return [math.inf if trial.value is None else trial.value for trial in study.trials]


def run(task: tuple[Function, str, int]) -> list[float]:
    """A seed repeats a peer's run, and those of the GP take an hour of CPU, so they are kept."""
    function, method, seed = task
    if method == "Spotter":
        asked = request(function, "Bayesian", seed, TRIALS)
        trials = our_trials(function, asked, lambda values: [function.loss(values)])
        return list(accumulate((trial.loss for trial in trials), min))
    source = zlib.crc32(Path(inspect.getfile(Function)).read_bytes())
    kept = BUILD / f"optuna-{optuna.__version__}-{source:x}/{function.name} {method} {seed}.json"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(peer_run(function, method, seed)))
    return list(accumulate(json.loads(kept.read_text()), min))


def medians(runs: Runs) -> list[float]:
    return [statistics.median(losses) for losses in zip(*runs, strict=True)]


def judge(function: Function, runs: dict[str, Runs]) -> tuple[float, float, bool]:
    """Prints the function's row. Returns our trials to TPE's result, our regret over that of
    Optuna's GP, and whether our worst seed beats random search's median."""
    seen = min(losses[-1] for each in runs.values() for losses in each)
    least = seen if function.least is None else function.least
    regrets = {method: [loss - least for loss in medians(each)] for method, each in runs.items()}
    ours = regrets["Spotter"]
    reached = (at + 1 for at, regret in enumerate(ours) if regret <= regrets["TPE"][-1])
    needed = next(reached, 2 * TRIALS)
    worst = max(losses[-1] for losses in runs["Spotter"]) - least
    marks = [TRIALS // 4 - 1, TRIALS // 2 - 1, TRIALS - 1]
    ratio = statistics.geometric_mean(
        max(ours[at], LEAST_REGRET) / max(regrets["GP"][at], LEAST_REGRET) for at in marks
    )
    cells = [" / ".join(f"{regrets[name][at]:.2g}" for at in marks) for name in ("Spotter", "GP")]
    cells += [f"{regrets[name][-1]:.2g}" for name in ("TPE", "Random")]
    print(f"| {function.name} | {' | '.join(cells)} | {worst:.2g} | {needed} |", flush=True)
    return needed, ratio, worst < regrets["Random"][-1]


def compare(pool: ProcessPoolExecutor, functions: list[Function], seeds: range) -> list[Row]:
    print("| Function | Spotter | Optuna's GP | TPE | Random | Our worst seed | Trials to TPE's |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    verdicts = {}
    for function in functions:
        runs = {
            method: list(pool.map(run, product([function], [method], seeds)))
            for method in ("Spotter", "GP", "TPE", "Random")
        }
        verdicts[function.name] = judge(function, runs)
    rows = []
    for group, members in {"all": functions, "held out": HELD_OUT}.items():
        found = [verdicts[function.name] for function in members if function.name in verdicts]
        if found:
            needed, ratios, wins = zip(*found, strict=True)
            mean = statistics.geometric_mean
            rows += [
                Row(f"Search, {group}", "trials to TPE's result at 100", mean(needed), TRIALS / 2),
                Row(f"Search, {group}", "regret / that of Optuna's GP", mean(ratios), 1),
                Row(f"Search, {group}", "functions whose worst seed loses", wins.count(False), 0),
            ]
    return rows


def epoch_run(task: tuple[str, int]) -> list[float]:
    """The best loss of a whole trial after each epoch, within the epochs of 40 whole trials."""
    strategy, seed = task
    budget = 40 * EPOCHS
    asked = request(NETWORK, strategy, seed, budget)
    asked["TrainingJobDefinition"] = {"StaticHyperParameters": {"epochs": str(EPOCHS)}}
    best = [math.inf]
    for trial in our_trials(NETWORK, asked, lambda values: network_epochs(values, EPOCHS)):
        best += [best[-1]] * (trial.epochs - 1)
        best.append(min(best[-1], trial.loss) if trial.is_whole else best[-1])
        if len(best) > budget:
            break
    return best[1 : budget + 1]


def hyperband(pool: ProcessPoolExecutor, seeds: range) -> Iterator[Row]:
    names = ("Hyperband", "Bayesian", "Random")
    found = {name: medians(list(pool.map(epoch_run, product([name], seeds)))) for name in names}
    for name in names[1:]:
        result, budget = found[name][-1], len(found[name])
        reached = (at + 1 for at, loss in enumerate(found["Hyperband"]) if loss <= result)
        needed = next(reached, math.inf)
        detail = f"a loss of {result:.4f} after {needed} epochs, and after {budget}"
        yield Row("Hyperband", f"epochs / a {name} search's", needed / budget, 1 / 3, detail=detail)


def choice_time() -> Row:
    asked = request(NETWORK, "Bayesian", 0, 205)
    trials = list(our_trials(NETWORK, asked, lambda values: [NETWORK.loss(values)]))
    choice_ms = statistics.median(trial.choice_ms for trial in trials[-9:])
    return Row("A suggestion at 200 trials, of 7 parameters", "ms", choice_ms, 50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--development", action="store_true", help="leave the held-out ones alone")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor() as pool:
        rows = compare(pool, DEVELOPMENT + ([] if options.development else HELD_OUT), seeds)
        rows += hyperband(pool, seeds)
    print()
    show([*rows, choice_time()])


if __name__ == "__main__":
    main()
