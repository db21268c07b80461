"""Run the same fits on this machine, under Wine and under qemu-aarch64, and compare the results.

    python studies/platforms.py FOLDER [--platforms windows arm] [--cases nuts formula]

Needs Linux on x86-64, micromamba, uv, and Debian's wine, wine64, qemu-user, libc6-arm64-cross, libstdc++6-arm64-cross
and libgomp1-arm64-cross. FOLDER gets a Python and the wheels for each platform, and keeps them for the next run.
"""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from platform_cases import CASES

STUDIES = Path(__file__).resolve().parent
SOURCE, PYTHON = STUDIES.parent / "src", "3.12"


def install(folder, conda_platform, wheel_platform):
    if not (folder / "python").exists():
        create = ["micromamba", "create", "-y", "-q", "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, "-p", folder / "python", "--platform", conda_platform, f"python={PYTHON}"], check=True)
    target = ["--python-version", PYTHON, "--python-platform", wheel_platform, "--target", folder / "packages"]
    requirements = ["--only-binary", ":all:", "-r", STUDIES.parent / "pyproject.toml"]
    subprocess.run(["uv", "pip", "install", "-q", *target, *requirements], check=True)


def native(folder):
    """Each platform gives the command that starts its Python, and the variables that it needs."""
    return [sys.executable], {"PYTHONPATH": str(SOURCE)}


def windows(folder):
    install(folder, "win-64", "x86_64-pc-windows-msvc")
    # Wine's own WMI and C runtime lack functions that Python and NumPy call.
    (folder / "python" / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)
    return ["wine", folder / "python" / "python.exe"], {
        "PYTHONPATH": f"Z:{SOURCE};Z:{folder / 'packages'}",
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
        "WINEDEBUG": "-all",
        "LC_ALL": "C.UTF-8",
    }


def arm(folder):
    install(folder, "linux-aarch64", "aarch64-manylinux_2_28")
    # Python takes this script for itself, so the processes that it starts are emulated too.
    script = folder / "python" / "bin" / "emulated-python"
    python = shlex.quote(str(script.with_name(f"python{PYTHON}")))
    script.write_text(f'#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -0 "$0" {python} "$@"\n')
    script.chmod(0o755)
    return [script], {
        "PYTHONPATH": f"{SOURCE}:{folder / 'packages'}",
        "QEMU_LD_PREFIX": os.environ.get("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu"),
    }


def outcomes(platform, folder, cases):
    """Yield each case's outcome as it ends. After a crash, a new process takes the cases that are left."""
    folder = folder / platform.__name__
    folder.mkdir(parents=True, exist_ok=True)
    python, variables = platform(folder)
    variables |= {"THETAHAT_CACHE_DIR": "../cache", "MPLCONFIGDIR": "../matplotlib"}
    # Python under Wine does not start unless it writes to pipes.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    left = list(cases)
    while left:
        command = [*python, STUDIES / "platform_cases.py", *left]
        with (
            tempfile.TemporaryDirectory(dir=folder) as work,
            subprocess.Popen(command, cwd=work, env=os.environ | variables, **streams) as process,
        ):
            for line in process.stdout:
                if line.startswith(b'{"case"'):
                    left.pop(0)
                    yield json.loads(line)
                else:
                    print(line.decode(errors="replace").rstrip(), file=sys.stderr)
        if left:
            yield {"case": left.pop(0), "seconds": 0, "error": f"the process ended with status {process.returncode}"}


def differences(found, expected):
    """Each finding's distance from the native one, as a share of what is allowed."""
    shares = dict.fromkeys(found.keys() ^ expected.keys(), math.inf)
    for name in found.keys() & expected.keys():
        ours, theirs = found[name], expected[name]
        if isinstance(ours, str):
            shares[name] = 0 if ours == theirs else math.inf
        else:
            share = abs(ours[0] - theirs[0]) / math.hypot(ours[1], theirs[1])
            shares[name] = share if math.isfinite(share) else math.inf
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--platforms", nargs="+", choices=["windows", "arm"], default=["windows", "arm"])
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), metavar="CASE")
    asked = parser.parse_args()
    expected, failures = {}, 0
    for platform in [native, *(each for each in (windows, arm) if each.__name__ in asked.platforms)]:
        for outcome in outcomes(platform, asked.folder.resolve(), asked.cases):
            name, problem, verdict = outcome["case"], outcome.get("error"), "ran"
            if not problem and platform is native:
                expected[name] = outcome["found"]
            elif not problem and name in expected:
                shares = differences(outcome["found"], expected[name])
                problem = "\n".join(
                    f"{key}: {outcome['found'].get(key)}, and natively {expected[name].get(key)}"
                    for key, share in shares.items()
                    if share > 1
                )
                verdict = f"agrees, within {max(shares.values()):.1g} of the tolerance"
            failures += bool(problem)
            verdict = f"FAILED\n{problem}" if problem else verdict
            print(f"{platform.__name__:8} {name:40} {outcome['seconds']:5.0f} s  {verdict}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
