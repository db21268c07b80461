"""Judge many samples, and print the failures, a line for each kind and the totals."""

import argparse
import json
from collections import Counter
from pathlib import Path

from recovery.study import each, seed_range

import calibration
from calibration.accuracy import TOLERANCE, truth_error
from calibration.kinds import SETS, find, kinds
from calibration.ranks import simulation_based
from calibration.verdicts import VERDICTS, judge


def failure(record):
    fit = "" if record["fit_seed"] == record["seed"] else f", fit seed {record['fit_seed']}"
    by = f" by {record['sampler']}" if record["sampler"] else ""
    line = f"{record['name']} {record['seed']}{fit}: {record['verdict']}{by}. {record['message']}"
    return " ".join(line.split())[:300]


def summary(records):
    """Print the table, and return whether silent errors are within 0.5 points of the floor, with under 3% refused."""
    print(f"\n{'kind':34} runs wrong exact refused crashed timed-out worst/sd CPU s/run  samplers")
    for name in dict.fromkeys(record["name"] for record in records):
        own = [record for record in records if record["name"] == name]
        _, wrong, refused, crashed, late = (sum(record["verdict"] == each for record in own) for each in VERDICTS)
        used = Counter(record["sampler"] for record in own if record["sampler"])
        print(
            f"{name:34} {len(own):4} {wrong:5} {sum(record['floor'] for record in own):5} {refused:7} {crashed:7} "
            f"{late:9} {max(record['worst'] for record in own):8.2f} "
            f"{sum(record['seconds'] for record in own) / len(own):9.2f}  {dict(used)}"
        )
    counts = Counter(record["verdict"] for record in records)
    counts["exact draws wrong"] = sum(record["floor"] for record in records)
    counts += Counter(record["sampler"] for record in records if record["sampler"])
    share = Counter({key: 100 * count / len(records) for key, count in counts.items()})
    shown = dict.fromkeys([*VERDICTS, "exact draws wrong", *share])
    print(f"{len(records)} runs in {sum(record['seconds'] for record in records):.0f} s of CPU time:")
    print(", ".join(f"{key} {share[key]:.2f}%" for key in shown))
    near_floor = share["silently wrong"] <= share["exact draws wrong"] + 0.5
    return near_floor and share["refused"] + share["timed out"] < 3 and not share["crashed"]


def check_truths(jobs, workers):
    worst = 0
    for (name, seed), (error, where, seconds) in zip(jobs, each(truth_error, jobs, workers), strict=True):
        print(f"{name:34} {seed:3} {seconds:5.2f} s {error:7.3f} sd  {where}", flush=True)
        worst = max(worst, error)
    return worst <= TOLERANCE


def parse():
    parser = argparse.ArgumentParser("calibration", description=calibration.__doc__.partition("\n")[0])
    parser.add_argument("--set", choices=(*SETS, "all"), default="development")
    parser.add_argument("--seeds", type=seed_range, default=range(4), help="one seed, or a range such as 0:4")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these kinds, of any set")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--runs", type=int, default=1, help="fits of each sample")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="the CPU time that one fit may take")
    parser.add_argument("--simulations", type=int, default=0, help="data sets for each model's test of ranks")
    parser.add_argument("--truths", action="store_true", help="fit nothing, but check each truth against a finer one")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every run's record")
    given = parser.parse_args()
    groups = SETS if given.set == "all" else (given.set,)
    given.names = given.only or [name for group in groups for name in kinds(group)]
    if unknown := [name for name in given.names if not find(name)]:
        parser.error(f"unknown kinds: {', '.join(unknown)}")
    if not given.seeds or given.runs < 1:
        parser.error("there is no sample to judge")
    return given


def main():
    given, records = parse(), []
    jobs = [(name, seed) for seed in given.seeds for name in given.names]
    if given.truths:
        return not check_truths(jobs, given.workers)
    try:
        for found in each(judge, [(*job, given.runs, given.limit) for job in jobs], given.workers):
            records += found
            for record in found:
                if record["verdict"] != "right":
                    print(failure(record), flush=True)
    finally:  # An interrupted run keeps its work.
        passed = bool(records) and summary(records)
        if given.json:
            given.json.write_text(json.dumps(records, indent=1))
    return not ((not given.simulations or simulation_based(given.simulations, given.seeds[0])) and passed)
