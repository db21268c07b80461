"""Time thetahat's public calls beside their peers, and print the ratios.

    python benchmarks/run.py                    every case
    python benchmarks/run.py B1 mle             the cases whose name holds one of these words
    python benchmarks/run.py races              one group
    python benchmarks/run.py races GEV curve    some cases of that group

Each group runs in a fresh process on one core, and the run begins with an empty compile cache.
 The peers come from `pip install ".[peers]"`, and from R with its
packages survival, lmom, mclust, lme4, mgcv and ordinal; set RSCRIPT if that Rscript is not on the path. A case without
its peer is skipped.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile

GROUPS = (
    "posteriors",
    "samplers",
    "kernels",
    "distributions",
    "regression",
    "dynamics",
    "races",
    "growth",
    "own_models",
    "batches",
    "answers",
    "processes",
)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def run_group(group, words, repeats):
    import timing

    timing.Settings.repeats = repeats or timing.Settings.repeats
    importlib.import_module(group)
    ratios = []
    for case in timing.CASES:
        if words and not any(word in case.name for word in words):
            continue
        timing.FirstCall.seconds = None
        try:
            with timing.on_cores(1):
                ours, theirs, *remarks = case.measure()
        except ImportError as error:
            print(f"| {case.name} | {case.peer} | needs {error.name} | | | | | |", flush=True)
            continue
        ratio = ours / theirs if case.unit.endswith("/s") else theirs / ours
        figures = " | ".join(f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (ours, theirs))
        verdict = "; ".join(filter(None, [f"{case.goal:.3g}" + ("" if ratio >= case.goal else ", missed"), *remarks]))
        times = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
        first = "" if timing.FirstCall.seconds is None else f"{1e3 * timing.FirstCall.seconds:,.0f}"
        print(f"| {case.name} | {case.peer} | {figures} | {case.unit} | {times} | {verdict} | {first} |", flush=True)
        ratios.append(ratio)
    if group == "races" and ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"| geometric mean of these {len(ratios)} | | | | | {mean:.3g} | 3{', missed' * (mean < 3)} | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--repeats", type=int, default=0, help="time each case at most this many times")
    parser.add_argument("--group", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    if given.group:
        return run_group(given.group, given.words, given.repeats)
    # These two make OpenBLAS use older, slower kernels.
    kept = {key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    print(
        "| Case | Peer | thetahat | Peer | Unit | Ratio | Goal | First call, ms |\n"
        "| --- | --- | --: | --: | --- | --: | --- | --: |",
        flush=True,
    )
    groups = [group for group in GROUPS if group in given.words] or GROUPS
    arguments = ["--repeats", str(given.repeats), *(word for word in given.words if word not in GROUPS)]
    commands = [[sys.executable, __file__, "--group", group, *arguments] for group in groups]
    with tempfile.TemporaryDirectory() as cache:
        environment = kept | ONE_THREAD | {"THETAHAT_CACHE_DIR": cache}
        return max(subprocess.run(command, env=environment, check=False).returncode for command in commands)


if __name__ == "__main__":
    sys.exit(main())
