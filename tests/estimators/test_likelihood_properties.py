"""What must hold of every method's likelihood, on models and tables from `sim.strategies`."""

import json
import re
from contextlib import suppress
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from estimators.core.formulas import Design
from estimators.core.tables import Table
from estimators.joint.likelihood import JointLikelihood
from estimators.joint.problem import JointProblem
from estimators.joint.rules import LADDER
from estimators.mmmpp.decoding import log_likelihood
from estimators.mmmpp.estimator import fit_mmmpp
from estimators.mmmpp.likelihood import MmmppLikelihood
from estimators.phase_type.estimator import read_stays
from estimators.phase_type.layout import PhaseTypeLayout
from estimators.phase_type.options import PhaseTypeOptions
from sim import strategies
from sim.core.errors import InputError

units = st.sampled_from([7, 1 / 24, 365.25])


def finite(value):
    assert np.isfinite(value)
    return value


def shuffled(table, data):
    return table.iloc[list(data.draw(st.permutations(range(len(table)))))].reset_index(drop=True)


def disguised(tables, data):
    """In another order, under text ids that sort the other way."""
    return [shuffled(table.assign(id=[f"p{99 - id}" for id in table["id"]]), data) for table in tables]


def in_units(tables, unit):
    times = ("time", "entry", "exit")
    return [table.assign(**{name: table[name] * unit for name in times if name in table}) for table in tables]


def renamed(model, names):
    text = re.sub(r'"(\w+)"', lambda found: f'"{names.get(found[1], found[1])}"', json.dumps(model.to_data()))
    return model.parse(json.loads(text))


def assert_gradient(objective, x, step=1e-6):
    score = objective(x)
    differences = [
        (objective(x + h).value - objective(x - h).value) / (2 * step) for h in step * np.eye(len(x))
    ]
    np.testing.assert_allclose(
        score.gradient, differences, rtol=1e-4, atol=1e-6 * (1 + abs(finite(score.value)))
    )


@st.composite
def stays_and_model(draw):
    model = draw(strategies.phase_types())
    stays = draw(strategies.stay_tables(model))
    assume(stays["destination"].notna().any() and stays["los"].any())
    return stays, model


def stays_likelihood(stays, model, recorded=None):
    """The estimator's objective, and the working parameters of the model, entered at each phase in turn."""
    table, options = Table("stays", stays), PhaseTypeOptions(structure=model, recorded=recorded)
    records, case = read_stays(table, options)
    layout = PhaseTypeLayout(options.structure, records, lambda formula: Design.from_formula(formula, table))
    shares = [model.start.shares[phase] for phase in model.start.phases()]
    hazards = [-np.log1p(-share / sum(shares[i:])) for i, share in enumerate(shares[:-1])]
    x = layout.working(np.array([*(model.rates[phase][to].base for phase, to in layout.routes), *hazards]))
    objective = layout.objective(records.observations(layout.covariates(), case).merged())
    # Beyond the bounds of its search, the likelihood may decline to answer.
    assume(np.isfinite(objective(x).value) or (x <= layout.bounds.high).all())
    return objective, x


def stays_llf(*given):
    objective, x = stays_likelihood(*given)
    return finite(objective(x).value)


class TestPhaseType:
    @given(stays_and_model(), st.data())
    def test_row_order_and_labels(self, case, data):
        stays, model = case
        names = {name: f"z{9 - i}" for i, name in enumerate([*model.phases, *model.exits])}
        other = renamed(model.replace(rates=dict(reversed(model.rates.items()))), names)
        table = shuffled(stays.assign(destination=stays["destination"].map(names)), data)
        assert stays_llf(table, other) == pytest.approx(stays_llf(stays, model), rel=1e-8)

    @given(stays_and_model(), units)
    def test_time_unit(self, case, unit):
        stays, model = case
        slower = model.with_parameters(
            {k: v / unit for k, v in model.parameters().items() if "entry" not in k}
        )
        # A stay of zero is taken as an interval, whose chance has no unit.
        densities = (stays["destination"].notna() & (stays["los"] > 0)).sum()
        expected = stays_llf(stays, model, "exact") - densities * np.log(unit)
        found = stays_llf(stays.assign(los=stays["los"] * unit), slower, "exact")
        assert found == pytest.approx(expected, rel=1e-8, abs=1e-8)

    @given(stays_and_model())
    def test_gradient(self, case):
        assert_gradient(*stays_likelihood(*case))


@st.composite
def cohort_case(draw, dated=None):
    dated = draw(st.booleans()) if dated is None else dated
    model = draw(strategies.cohort_models(covariates=True, stiff=not dated))
    tables = draw(strategies.cohort_tables(model, whole_days=dated))
    return tables, model.replace(recorded="contact_days" if dated else "exact")


class TestCohort:
    @given(cohort_case(), st.data())
    def test_row_order_ids_and_state_labels(self, case, data):
        tables, model = case
        names = {name: f"z{9 - i}" for i, name in enumerate(model.states)}
        other = renamed(model.replace(states=data.draw(st.permutations(model.states))), names)
        expected = finite(log_likelihood(model, *tables))
        assert log_likelihood(other, *disguised(tables, data)) == pytest.approx(expected, rel=1e-7, abs=1e-9)

    @given(cohort_case(dated=False), units)
    def test_time_unit(self, case, unit):
        (events, people), model = case
        # Each death and contact is a density, but for a contact at entry or at the moment of death.
        contacts = events.merge(people, on="id").query("time > entry and (time < exit or died == 0)")
        densities = people["died"].sum() + len(contacts.drop_duplicates(["id", "time"]))
        model = model.replace(ties="merge")
        expected = finite(log_likelihood(model, events, people)) - densities * np.log(unit)
        found = log_likelihood(model.replace(per=unit), *in_units([events, people], unit))
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-9)

    @given(cohort_case(), st.integers(0, 99), st.booleans(), st.booleans())
    def test_gradient(self, case, seed, frail, weekly):
        tables, model = case
        marks = {name: mark.family for name, mark in model.marks.items()}
        stopped = mock.patch("estimators.mmmpp.selection.thorough_fit", side_effect=InterruptedError)
        with stopped as search, suppress(InterruptedError, InputError):
            calendar = "weekdays" if weekly else "none"
            fit_mmmpp(*tables, len(model.states), marks=marks, recorded=model.recorded, calendar=calendar)
        assume(search.called)
        parameters = search.call_args.args[0].with_frailty(
            ["variance", "non_users", "death_link"] if frail else []
        )
        objective = MmmppLikelihood(parameters, parameters.claims)
        rng = np.random.default_rng(seed)
        x = rng.normal(parameters.pooled, 0.3)
        if frail:
            objective = objective.near(x, objective.posteriors(x), 3)
        assert_gradient(objective, rng.normal(x, 0.05))


@st.composite
def joint_case(draw):
    """With two people added who make any table fit to be read: a death, and a marker that varies."""
    measurements, people = draw(strategies.joint_tables())
    people = pd.concat([people, pd.DataFrame({"id": [8, 9], "entry": 0, "exit": 3, "died": 1, "x": [0, 1]})])
    added = pd.DataFrame({"id": [8, 8, 8, 9], "time": [0, 1, 2, 0], "marker": [0, 1, 0, 1]})
    tables = pd.concat([measurements, added], ignore_index=True), people.reset_index(drop=True)
    return tables, draw(strategies.joint_models(covariates=True))


def joint_likelihood(tables, model):
    problem = JointProblem(*tables, like=model)
    x = problem.form.vector([model.parameters()[name] for name in problem.form.template.slots()])
    return JointLikelihood(problem.form, problem.sample, LADDER[4], x), x


def joint_llf(*given):
    objective, x = joint_likelihood(*given)
    return finite(objective(x).value)


class TestJoint:
    @given(joint_case(), st.data())
    def test_row_order_and_ids(self, case, data):
        tables, model = case
        assert joint_llf(disguised(tables, data), model) == pytest.approx(joint_llf(tables, model), rel=1e-8)

    @given(joint_case(), units)
    def test_time_unit(self, case, unit):
        tables, model = case
        powers = {"marker.time": -1, "sd.slope": -1, "association.slope": 1}
        powers |= {"association.cumulative": -1, "association.weighted": -1}
        values = {name: value * unit ** powers.get(name, 0) for name, value in model.parameters().items()}
        for name in [name for name in values if name.startswith("baseline") and name != "baseline.shape"]:
            values[name] -= values.get("baseline.shape", 1) * np.log(unit)
        other = model.with_parameters(values).to_data()
        if model.baseline.knots:
            other["baseline"][model.baseline.kind]["knots"] = [knot * unit for knot in model.baseline.knots]
        if model.association.decay:
            other["association"]["decay"] /= unit
        expected = joint_llf(tables, model) - tables[1]["died"].sum() * np.log(unit)
        assert joint_llf(in_units(tables, unit), model.parse(other)) == pytest.approx(expected, abs=1e-5)

    @given(joint_case())
    def test_gradient(self, case):
        assert_gradient(*joint_likelihood(*case))
