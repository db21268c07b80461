"""Time thetahat's public calls beside their peers, and print the ratios.

    python benchmarks/run.py             every case
    python benchmarks/run.py B1 mle      the cases whose name or group holds one of these words

Each group runs in a fresh process on one core. The peers come from `pip install ".[peers]"`.
"""

import argparse
import importlib
import os
import subprocess
import sys

GROUPS = (
    "posteriors",
    "samplers",
    "kernels",
    "distributions",
    "regression",
    "dynamics",
    "batches",
    "answers",
    "processes",
)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def run_group(group, words):
    import timing

    importlib.import_module(group)
    for case in timing.CASES:
        if words and not any(word in case.name or word == group for word in words):
            continue
        try:
            with timing.on_cores(1):
                ours, theirs = case.measure()
        except ImportError as error:
            print(f"| {case.name} | {case.peer} | needs {error.name} | | | | |", flush=True)
            continue
        ratio = ours / theirs if case.unit.endswith("/s") else theirs / ours
        figures = " | ".join(f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (ours, theirs))
        verdict = f"{case.goal:.3g}" + ("" if ratio >= case.goal else ", missed")
        times = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
        print(f"| {case.name} | {case.peer} | {figures} | {case.unit} | {times} | {verdict} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--group", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.group:
        return run_group(given.group, given.words)
    # These two make OpenBLAS use older, slower kernels.
    kept = {key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    print(
        "| Case | Peer | thetahat | Peer | Unit | Ratio | Goal |\n| --- | --- | --: | --: | --- | --: | --- |",
        flush=True,
    )
    commands = [[sys.executable, __file__, "--group", group, *given.words] for group in GROUPS]
    return max(subprocess.run(command, env=kept | ONE_THREAD, check=False).returncode for command in commands)


if __name__ == "__main__":
    sys.exit(main())
