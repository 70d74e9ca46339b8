"""Times everything: `uv run python -m benchmarks [scaling] [peers] [--only MODULE ...]`. Prints Markdown.

Each case runs in a process of its own, on one thread, so that its peak memory is its own.
"""

import argparse
import importlib
import json
import os
import pkgutil
import resource
import subprocess
import sys
import time
from pathlib import Path

MODULES = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if not m.name.startswith("_")]
SCALES = (1, 10)


def module(name):
    return importlib.import_module(f"benchmarks.{name}")


def measure(name, case, scale):
    """CPU and wall seconds of one warm call, commands that it starts included, and peak megabytes."""
    prepare = module(name).CASES[case]
    if not getattr(module(name), "COLD", False):
        prepare(1)()
    call = prepare(scale)
    before, start = sum(os.times()[2:4]) + time.process_time(), time.perf_counter()
    call()
    cpu, wall = sum(os.times()[2:4]) + time.process_time() - before, time.perf_counter() - start
    whose = resource.RUSAGE_CHILDREN if getattr(module(name), "COLD", False) else resource.RUSAGE_SELF
    return cpu, wall, resource.getrusage(whose).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def scaling(names):
    row("Call, at its usual size", "Seconds", "Peak MB", "Seconds at 10x", "Peak MB at 10x", "Growth in time")
    row(*["---"] * 6)
    for name in names:
        for case in getattr(module(name), "CASES", ()):
            commands = [[sys.executable, "-m", "benchmarks", "--measure", name, case, str(s)] for s in SCALES]
            (small, _, small_mb), (large, _, large_mb) = (
                json.loads(subprocess.check_output(command).splitlines()[-1]) for command in commands
            )
            row(
                case,
                f"{small:.3g}",
                f"{small_mb:,.0f}",
                f"{large:.3g}",
                f"{large_mb:,.0f}",
                f"{large / small:.1f}x",
            )


def peers(names):
    row("Job", "Peer", "Ours (CPU s)", "Peer (CPU s)", "Times as fast")
    row(*["---"] * 5)
    for name in names:
        for job, peer, ours, theirs in getattr(module(name), "peers", tuple)():
            row(job, peer, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:,.1f}")


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scaling", "peers"], help="scaling, peers, or both")
    parser.add_argument("--only", nargs="+", choices=MODULES, default=MODULES)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure[:2], int(options.measure[2]))))
    else:
        for part in options.parts:
            {"scaling": scaling, "peers": peers}[part](options.only)
            print()
