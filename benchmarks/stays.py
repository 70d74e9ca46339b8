"""Phase-type stays, beside R's msm."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import scenarios
from estimators import aalen_johansen, fit_phase_type
from sim.models import PhaseType

COXIAN = PhaseType.coxian([0.9, 0.2, 0.04], [0.05, 0.15, 0.08, 0.025])


def coxian_stays(n, nights=False):
    rng = np.random.default_rng(n)
    los = COXIAN.draw(pd.DataFrame(index=range(n)), rng)[0]
    return pd.DataFrame({"los": np.floor(los + rng.random(n)) if nights else los})


def fitting(n, nights=False, **options):
    def prepare(scale):
        stays = coxian_stays(n * scale, nights)
        return lambda: fit_phase_type(stays, **options)

    return prepare


def stroke(call):
    def prepare(scale):
        scenario = scenarios.load("stroke-compliance", {"rate": 1.087 * scale})
        stays = scenarios.simulate(scenario)["stays"]
        return lambda: call(scenario.true_model, stays)

    return prepare


CASES = {
    "fit_phase_type, 4 phases, 10,000 exact stays": fitting(10_000, phases=4),
    "fit_phase_type, by BIC, 100,000 whole-day stays": fitting(100_000, nights=True),
    "fit_phase_type, stroke structure, 1,985 stays": stroke(lambda m, s: fit_phase_type(s, structure=m)),
    "fit_phase_type, 3 phases with age, 1,985 stays": stroke(
        lambda _, s: fit_phase_type(s, 3, covariates="age")
    ),
    "PhaseType.law, target over 1,985 patients": stroke(lambda m, s: m.law(s).quantile(0.95)),
    "aalen_johansen, 1,985 stays": stroke(lambda _, s: aalen_johansen(s, range(100))),
}


def peers():
    if not shutil.which("Rscript"):
        return
    fit_phase_type(coxian_stays(100), phases=2)
    for n in (1985, 100_000):
        stays = coxian_stays(n)
        start = time.process_time()
        fit_phase_type(stays, phases=4)
        ours = time.process_time() - start
        with tempfile.TemporaryDirectory() as folder:
            stays.to_csv(path := Path(folder, "stays.csv"))
            script = Path(__file__).with_name("peers") / "coxian.R"
            done = subprocess.run(["Rscript", script, path], capture_output=True, text=True)
        if done.returncode == 0:
            yield f"4-phase Coxian, {n:,} exact stays", "msm (one start)", ours, float(done.stdout)
