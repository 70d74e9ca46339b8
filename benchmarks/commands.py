"""Each command in a new process, imports and report included, with its kernels already compiled."""

import atexit
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

COLD = True
FOLDER = Path(tempfile.mkdtemp(prefix="truthbed-benchmark-"))
atexit.register(shutil.rmtree, FOLDER, ignore_errors=True)


def truthbed(line):
    command = [sys.executable, Path(__file__).parents[1] / "run_scenario.py", *line.split()]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    # Status 1 is a failed check, which a short run may well have.
    assert done.returncode == 0 or "FAILED" in done.stdout, done.stderr


def command(line, size=0, data=""):
    """`{}` stands for the size, in the command and in the one that simulates its files."""

    def prepare(scale):
        if data:
            truthbed(f"simulate {data} --out .".format(size * scale))
        return partial(truthbed, line.format(size * scale))

    return prepare


def summarise(scale):
    rows = (f"{i % 3},{i // 3},{(i * 0.618) % 1},0.3" for i in range(3000 * scale))
    (FOLDER / "estimates.csv").write_text("\n".join(["method,replication,estimate,se", *rows]))
    return partial(truthbed, "summarise estimates.csv --truth 0.5")


CASES = {
    "`--help`": command("--help"),
    "`list`": command("list"),
    "`show`": command("show stroke-beds"),
    "`simulate`, 470 people's claims": command("simulate copd-recovery --set cohort.people={}", 470),
    "`run`, 10 replications of `stroke-beds`": command("run stroke-beds --workers 1 --replications {}", 10),
    "`rerun`, 1,826 stays": command("rerun stroke-compliance 0 --set rate={}", 1),
    "`summarise`, 3,000 estimates": summarise,
    "`fit stays`, 1,000 rows": command(
        "fit stays stays.csv", 1000, "stroke-compliance --set rate=1 --set days={}"
    ),
    "`fit hospital`, 120 days": command("fit hospital visits.csv", 120, "hospital-twin --set days={}"),
    "`fit claims`, 470 people": command(
        "fit claims events.csv --people people.csv --mark ddd=zero_adjusted_gamma",
        470,
        "copd-recovery --set cohort.people={}",
    ),
    "`fit joint`, 3,915 people": command(
        "fit joint measurements.csv --people people.csv --marker log1p_claims~time --hazard sex*age",
        3915,
        "insured-survival --set people={}",
    ),
    "`fit mortality`, 3,000 people": command(
        "fit mortality events.csv --people people.csv --workers 1",
        3000,
        "elderly-mortality --set further_test_people=0 --set cohort.people={}",
    ),
}
