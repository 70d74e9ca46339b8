"""Coverage of the usual interval for the mean of skewed data."""

import numpy as np

import scenarios
from scenarios.report.charts import Chart
from scenarios.report.performance import trend_chart


def usual_interval(stays: np.ndarray) -> tuple[float, float]:
    return stays.mean(), stays.std(ddof=1) / np.sqrt(len(stays))


def chart() -> Chart:
    study = scenarios.Study(
        generate=lambda rng, stays: rng.lognormal(1, 1, stays),
        truth=np.exp(1.5),
        grid={"stays": [5, 20, 80, 320]},
        methods={"Mean ± 1.96 standard errors": usual_interval},
        replications=1000,
    )
    return trend_chart(scenarios.run(study, workers=1).results, "coverage", "stays", "Coverage")
