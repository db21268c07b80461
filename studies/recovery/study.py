"""Judge many samples, and print the failures, the totals and the slowest fits."""

import argparse
import json
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import recovery
from recovery.problem import SETS, models
from recovery.verdicts import RIGHT, VERDICTS, judge


def each(function, jobs, workers):
    if workers == 1:
        yield from (function(*job) for job in jobs)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(function, *zip(*jobs, strict=True))


def study(names, seeds, references=None, restart=False, workers=1):
    """Yield the record of each model's sample for each seed. `references` holds those known, by "name seed"."""
    known = references or {}
    jobs = [(name, seed, known.get(f"{name} {seed}"), restart) for name in names for seed in seeds]
    return each(judge, jobs, workers)


def read_references(path):
    return json.loads(path.read_text()) if path and path.exists() else {}


def save_references(path, records):
    """Add the records' references to the file, keeping the higher of two for one sample."""
    known = read_references(path)
    for record in records:
        key, new = f"{record['name']} {record['seed']}", record["reference"]
        old = known.get(key)
        if not old or old["fingerprint"] != new["fingerprint"] or old["best"] < new["best"]:
            known[key] = new
    path.write_text(json.dumps(known, indent=1))


def faults(record):
    """Return a line for a default fit that is not plainly right, and one for a faulty fit from the truth."""
    label, lines = f"{record['name']} {record['seed']}", []
    if record["verdict"] != "right":
        short = "" if record["shortfall"] is None else f", {record['shortfall']:.3g} short, {record['status']}"
        lines.append(f"{label}: {record['verdict']}{short}. {record['message']}")
    if record["started"]:
        lines.append(f"{label}: from the truth, {record['started']}")
    return [" ".join(line.split())[:200] for line in lines]


def summary(records):
    counts, total = Counter(record["verdict"] for record in records), len(records)
    started = [record["started"] for record in records if record["started"] is not None]
    slowest = sorted(records, key=lambda record: -record["seconds"])[:10]
    return [
        f"{total} samples of {len({record['name'] for record in records})} models: "
        + ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS),
        f"{sum(counts[verdict] for verdict in RIGHT) / total:.1%} right or with no estimate, "
        f"{counts['silently wrong'] / total:.1%} silently wrong",
        f"{len(started)} fits from the truth: {sum(map(bool, started))} crashed or ended below it",
        f"The default fits took {sum(record['seconds'] for record in records):.1f} s of CPU time. The slowest:",
        *(f"{record['seconds']:8.2f} s  {record['name']} {record['seed']}" for record in slowest),
    ]


def seed_range(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def parse():
    parser = argparse.ArgumentParser("recovery", description=recovery.__doc__.partition("\n")[0])
    parser.add_argument("--set", choices=(*SETS, "all"), default="models")
    parser.add_argument("--seeds", type=seed_range, default=range(4), help="one seed, or a range such as 0:4")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these models, of either set")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample's record")
    parser.add_argument("--references", type=Path, metavar="FILE", help="keep the references here, and reuse them")
    parser.add_argument("--restart", action="store_true", help="fit from the truth even where a reference is kept")
    arguments = parser.parse_args()
    chosen = models(SETS if arguments.set == "all" else (arguments.set,)).values()
    arguments.names = arguments.only or [name for name, function in models().items() if function in chosen]
    if unknown := set(arguments.names) - set(models()):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    if not (arguments.names and arguments.seeds):
        parser.error("there is no sample to judge")
    return arguments


def main():
    arguments, records = parse(), []
    names, seeds, known = arguments.names, arguments.seeds, read_references(arguments.references)
    total, on_terminal = len(names) * len(seeds), sys.stderr.isatty()
    try:
        for record in study(names, seeds, known, arguments.restart, arguments.workers):
            records.append(record)
            for line in faults(record):
                print(line, flush=True)
            if on_terminal or len(records) % 25 == 0:
                print(f"{len(records)}/{total}", end="\r" if on_terminal else "\n", file=sys.stderr, flush=True)
    finally:  # An interrupted run keeps its work.
        if arguments.references:
            save_references(arguments.references, records)
        if arguments.json:
            arguments.json.write_text(json.dumps(records, indent=1))
    print(*summary(records), sep="\n")
    return any(record["verdict"] not in RIGHT or record["started"] for record in records)
