"""The charts of the joint model's reports."""

import pandas as pd

from estimators.joint.example import ExamplePerson, Outlooks
from scenarios.report.charts import GREY, Axis, Band, Bars, Chart, Line, Mark, Points, Rule
from sim.core.uncertainty import Z

DATA, MODEL = 1, 0
"""The colours of what was observed, and of what the model says."""


def _time_axis(unit: str) -> Axis:
    return Axis(f"Time ({unit})")


def _observed(table: pd.DataFrame, x: str, label: str = "") -> Points:
    """A table's estimates with their intervals, each resting on its `people`."""
    low, high, people = table["low"], table["high"], table["people"]
    return Points(table[x], table["estimate"], low=low, high=high, people=people, colour=DATA, label=label)


def _rows_axis(names: list[str]) -> Axis:
    """An axis of named rows, the first at the top."""
    return Axis(ticks=dict(enumerate(names)), limits=(len(names) - 0.5, -0.5), grid=False)


def separate_bias(biases: pd.DataFrame) -> Chart:
    """How far each estimate of the separate analyses lies from the joint model's."""
    rows = list(range(len(biases)))
    shift = biases["shift"]
    reach = Z * biases["shift_mcse"]
    marks = [
        Bars(rows, shift, horizontal=True, width=0.6, colour=DATA),
        Points(shift, rows, low=shift - reach, high=shift + reach, bars="x", size=0, colour="ink"),
        Rule(x=0, colour=GREY),
    ]
    x = "Separate minus joint estimate (standard errors)"
    names = _rows_axis(list(biases.index))
    return Chart("How far the separate analyses are off", x, names, marks, height=1 + 0.24 * len(biases))


def rival_bias(biases: pd.DataFrame) -> Chart:
    """Each method's bias in each estimand, in the standard errors of that method."""
    names = list(biases["estimand"].unique())
    methods = list(biases["method"].unique())
    marks: list[Mark] = [Rule(x=0, colour=GREY)]
    for number, method in enumerate(methods):
        theirs = biases[biases["method"] == method]
        rows = theirs["estimand"].map(names.index) + 0.5 * ((number + 0.5) / len(methods) - 0.5)
        bias = theirs["bias"] / theirs["empirical_se"]
        reach = Z * theirs["bias_mcse"] / theirs["empirical_se"]
        low, high = bias - reach, bias + reach
        marks.append(
            Points(bias, rows, low=low, high=high, bars="x", label=method, colour=number, symbol=number)
        )
    height = 1.3 + 0.35 * len(names)
    x = "Bias in the log hazard ratio (standard errors)"
    return Chart("Is it right on average?", x, _rows_axis(names), marks, height=height, legend="above")


def against_model(title: str, y: Axis | str, observed: pd.DataFrame, model: pd.DataFrame, unit: str) -> Chart:
    """The data's estimates over time, and the model's curve."""
    marks = [
        Line(model["time"], model["estimate"], colour=MODEL, label="The model"),
        _observed(observed, "time", "Observed"),
    ]
    return Chart(title, _time_axis(unit), y, marks, legend="above")


def calibration(groups: pd.DataFrame, cause: str) -> Chart:
    """The observed risk in groups of people with similar predictions."""
    marks = [
        Rule(colour=GREY, dash="dashed", label="Perfect calibration"),
        _observed(groups.rename(columns={"observed": "estimate"}), "predicted", "A group of people"),
    ]
    x = Axis("Predicted risk", format=".1%")
    return Chart(
        f"Are the risks of {cause} right?", x, Axis("Observed risk", format=".1%"), marks, legend="above"
    )


def residuals_over_time(bins: pd.DataFrame, marker: str, unit: str) -> Chart:
    """A marker's residuals should have mean 0 and standard deviation 1 at every time."""
    marks = [
        Rule(y=0, colour=GREY),
        Rule(y=1, colour=GREY, dash="dashed"),
        _observed(bins, "time", "Mean"),
        Points(bins["time"], bins["sd"], people=bins["people"], symbol=1, label="Standard deviation"),
    ]
    return Chart(f"Residuals of {marker}", _time_axis(unit), "Quantile residual", marks, legend="above")


def residual_quantiles(bins: pd.DataFrame, marker: str) -> Chart:
    """A marker's residuals should be standard normal."""
    points = Points(bins["expected"], bins["observed"], people=bins["people"], colour=DATA)
    marks = [Rule(colour=GREY, dash="dashed"), points]
    return Chart(f"Does {marker} follow its family?", "Normal quantile", "Quantile residual", marks)


def cox_snell(curve: pd.DataFrame, cause: str) -> Chart:
    """A cause's Cox-Snell residuals should be standard exponential."""
    marks = [Rule(colour=GREY, dash="dashed"), _observed(curve, "expected")]
    return Chart(f"Residuals of {cause}", "Cox-Snell residual", "Its cumulative hazard", marks)


def example(person: ExamplePerson, history: pd.DataFrame, outlooks: Outlooks, unit: str) -> list[Chart]:
    """An invented person's markers, and their outlook from each measurement."""
    age = person.age or 0
    label = _time_axis(unit).label if person.age is None else "Age (years)"
    x = Axis(label, limits=(age, age + person.horizon))
    panels = []
    for name, path in outlooks.paths.items():
        marks: list[Mark] = [
            Points(history["time"] + age, history[name], colour=DATA, label="Measured"),
            Line(path["time"] + age, path["mean"], colour=DATA, label="Likeliest true path"),
        ]
        panels.append(Chart(name, x, name, marks, legend="above"))
    word = "time" if person.age is None else "age"
    marks = []
    for number, (now, curve) in enumerate(zip(person.times, outlooks.curves, strict=True)):
        ahead = curve["horizon"] + age
        marks.append(Band(ahead, curve["low"], curve["high"], colour=number, opacity=0.1))
        marks.append(Line(ahead, curve["median"], colour=number, label=f"At {word} {now + age:g}"))
    y = Axis("Chance of no event", limits=(None, 1.005), format=".0%")
    return [*panels, Chart("The outlook at each measurement", x, y, marks)]
