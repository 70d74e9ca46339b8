"""Stays with day cases and weekly spikes, beside a lognormal and the model that `fit_stays` chooses."""

import numpy as np
import pandas as pd

from estimators import fit_stays, stay_curves
from scenarios.report.charts import INK, Axis, Chart, Line, Points


def chart() -> Chart:
    rng = np.random.default_rng(1)
    days = rng.lognormal(1.9, 0.7, 4000)
    days = np.where(rng.random(4000) < 0.35, 7 * np.ceil(days / 7), days)
    days = np.where(rng.random(4000) < 0.3, rng.gamma(4, 0.07, 4000), days)
    stays = pd.DataFrame({"los": np.floor(days + rng.random(4000))})
    plain = stay_curves(stays, fit_stays(stays, families="lognormal").model).loc["discharged"][:25]
    chosen = stay_curves(stays, fit_stays(stays).model).loc["discharged"][:25]
    marks = [
        Line(plain.index, plain["fitted"], label="A lognormal", colour=0, dash="dashed"),
        Line(chosen.index, chosen["fitted"], label="The chosen model", colour=1),
        Points(chosen.index, chosen["observed"], label="Observed", colour=INK, size=3),
    ]
    return Chart("4,000 simulated stays", "Recorded stay (nights)", Axis("Have left", format=".0%"), marks)
