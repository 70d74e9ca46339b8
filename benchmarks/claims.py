"""The cohort simulator, the fit and what follows from it, at the size of the COPD study."""

import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from estimators import decode_states, filter_states, fit_mmmpp, log_likelihood, pseudo_residuals
from scenarios import compare_with_simulation, load
from sim import simulate_cohort, state_at

COPD = load("copd-recovery")
FRAIL = COPD.model.replace(frailty=0.3)
fit_by_default = partial(fit_mmmpp, marks={"ddd": "zero_adjusted_gamma"}, transitions="male + mild + age")
fit_copd = partial(fit_by_default, states=2, frailty="none")


def cohort(scale, model=COPD.model, **design):
    return simulate_cohort(model, COPD.cohort, people=470 * scale, rng=1, **design)


def on_tables(function, **design):
    def prepare(scale):
        data = cohort(scale, **design)
        return lambda: function(data.events, data.people)

    return prepare


def true_states(scale):
    data = cohort(scale)
    return lambda: state_at(data.path, data.events["id"], data.events["time"])


def death_risk(scale):
    model = COPD.model.replace(death=[1e-3, 1e-4], steps={"age": 365.25})
    people = COPD.cohort.population.draw(10_000 * scale, np.random.default_rng(1)).assign(id=0)
    return lambda: model.death_risk(people, np.full((len(people), 2), 0.5), 0, [365, 1826])


CASES = {
    "simulate_cohort, 118,000 events": lambda scale: partial(cohort, scale),
    "fit_mmmpp, 118,000 exact times": on_tables(fit_copd),
    "fit_mmmpp, the same as dated, split lines": on_tables(fit_copd, whole_days=True, split=0.2),
    "fit_mmmpp, two states with frailty": on_tables(partial(fit_by_default, states=2), model=FRAIL),
    "fit_mmmpp, the default choice, with frailty": on_tables(fit_by_default, model=FRAIL),
    "fit_mmmpp, 1 to 5 states, with frailty": on_tables(
        partial(fit_by_default, states=[1, 2, 3, 4, 5]), model=FRAIL
    ),
    "decode_states, with frailty": on_tables(partial(decode_states, FRAIL), model=FRAIL),
    "log_likelihood": on_tables(partial(log_likelihood, COPD.model)),
    "decode_states": on_tables(partial(decode_states, COPD.model)),
    "filter_states": on_tables(partial(filter_states, COPD.model, at=2000)),
    "pseudo_residuals": on_tables(partial(pseudo_residuals, COPD.model)),
    "compare_with_simulation": on_tables(partial(compare_with_simulation, COPD.model)),
    "state_at": true_states,
    "CohortModel.death_risk, 10,000 people": death_risk,
}


def peers():
    if not shutil.which("Rscript"):
        return
    waits = cohort(1).events.groupby("id")["time"].diff().dropna()
    events = pd.DataFrame({"id": 1, "time": waits.cumsum()})
    with tempfile.TemporaryDirectory() as folder:
        events.to_csv(path := Path(folder, "events.csv"))
        script = Path(__file__).with_name("peers") / "mmpp.R"
        done = subprocess.run(["Rscript", script, path], capture_output=True, text=True)
    if done.returncode == 0:
        fit_mmmpp(events[:500], states=2, frailty="none")
        start = time.process_time()
        fit_mmmpp(events, states=2, frailty="none")
        job = f"2-state MMPP, {len(events):,} events in one sequence"
        yield job, "HiddenMarkov (one start, no SEs)", time.process_time() - start, float(done.stdout)
