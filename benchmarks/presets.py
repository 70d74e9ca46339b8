"""Each preset as it ships, from the command to the report: `python -m benchmarks.presets [FOLDER]`.

Run it on a quiet machine, twice if the kernels are not yet compiled. The results are kept in FOLDER.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PRESETS = sorted(path.stem for path in (Path(__file__).parents[1] / "scenarios/presets").glob("*.toml"))


def run_all(folder: Path) -> None:
    print("| Preset | Seconds | CPU s | Checks |\n|---|---|---|---|")
    for preset in PRESETS:
        command = [sys.executable, "-m", "run_scenario", preset, "--out", folder / preset]
        cpu, wall = sum(os.times()[2:4]), time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        cpu, wall = sum(os.times()[2:4]) - cpu, time.perf_counter() - wall
        verdict = "Passed" if done.returncode == 0 else f"Exit status {done.returncode}"
        print(f"| `{preset}` | {wall:.0f} | {cpu:.0f} | {verdict} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_all(Path(sys.argv[1] if sys.argv[1:] else scratch))
