import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scenarios
from scenarios import Estimates, performance
from sim.core.errors import InputError

NAN = np.nan


def by_measure(table, **labels):
    for key, label in labels.items():
        table = table[table[key] == label]
    return table.set_index("measure")


def test_measures_worked_by_hand():
    # Errors -1, 0, 1, 4 about the truth of 2; the fifth fit failed.
    rows = pd.DataFrame({"estimate": [1, 2, 3, 6, NAN], "se": [1, 1, 1, 2, NAN]})
    found = by_measure(performance(rows, 2))
    sd = (14 / 3) ** 0.5
    ratio = 1.75**0.5 / sd
    expected = {
        "mean": (3, sd / 2),
        "bias": (1, sd / 2),
        "relative_bias": (0.5, sd / 4),
        "empirical_se": (sd, sd / 6**0.5),
        "mse": (4.5, (177 / 12) ** 0.5),
        "model_se": (1.75**0.5, (2.25 / (16 * 1.75)) ** 0.5),
        "model_se_error": (ratio - 1, ratio * (2.25 / (16 * 1.75**2) + 1 / 6) ** 0.5),
        "coverage": (0.75, (3 / 64) ** 0.5),
        "bias_eliminated_coverage": (0.75, (3 / 64) ** 0.5),
        "power": (0.75, (3 / 64) ** 0.5),
        "failure_rate": (0.2, (0.16 / 5) ** 0.5),
    }
    for measure, pair in expected.items():
        assert tuple(found.loc[measure, ["estimate", "mcse"]]) == pytest.approx(pair), measure


def test_relative_precision_pairs_by_replication():
    rows = pd.DataFrame(
        {
            "method": list("aaaabbbb"),
            "replication": [1, 2, 3, 4, 4, 3, 2, 1],
            "estimate": [0, 2, 4, 6, 2, 3, 1, 0],
        }
    )
    gain = by_measure(performance(rows), method="b").loc["relative_precision"]
    # The variances are 20/3 and 5/3, and the correlation is 0.8.
    assert (gain["estimate"], gain["mcse"]) == pytest.approx((3, 8 * (0.36 / 3) ** 0.5))


@pytest.mark.parametrize(("rule", "bias", "used"), [("drop", 0, 2), ("keep", 3, 3)])
def test_estimates_without_a_standard_error(rule, bias, used):
    rows = pd.DataFrame({"estimate": [-1, 1, 9], "se": [1, 1, NAN]})
    found = by_measure(performance(rows, 0, without_interval=rule))
    assert tuple(found.loc["bias", ["estimate", "nsim"]]) == (bias, used)
    assert tuple(found.loc["coverage", ["estimate", "nsim"]]) == (1, 2)
    assert found.loc["no_interval_rate", "estimate"] == pytest.approx(1 / 3)
    assert np.isnan(found.loc["relative_bias", "estimate"])


def test_given_intervals_are_used_and_may_be_one_sided():
    rows = pd.DataFrame({"estimate": [1, 1, 1], "se": 9, "low": [0.5, -np.inf, -1], "high": [np.inf, 2, 1.5]})
    found = by_measure(performance(rows, 1.8))
    assert list(found.loc[["coverage", "power"], "estimate"]) == pytest.approx([2 / 3, 1 / 3])


@given(st.integers(0, 99), st.floats(0.01, 100))
def test_row_order_does_not_matter_and_units_scale(seed, unit):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "method": list("ab") * 10,
            "replication": np.arange(20) // 2,
            "estimate": rng.normal(1, 1, 20),
            "se": 1,
        }
    )
    moved = rows.assign(estimate=rows["estimate"] * unit, se=unit).sample(frac=1, random_state=seed)
    before = by_measure(performance(rows, 1, reference="a"), method="b")
    after = by_measure(performance(moved, unit, reference="a"), method="b")
    powers = {"mean": 1, "median": 1, "bias": 1, "empirical_se": 1, "model_se": 1, "mse": 2}
    scale = unit ** np.array([powers.get(measure, 0) for measure in before.index])
    np.testing.assert_allclose(
        after[["estimate", "mcse"]], before[["estimate", "mcse"]] * scale[:, None], atol=1e-9
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"estimate": [1, "x"]}, {}, "row 1: 'estimate' is not a number"),
        ({"estimates": [1]}, {}, "Did you mean 'estimates'"),
        ({"estimate": [1], "se": [-1]}, {}, "negative"),
        ({"estimate": [1, 2], "replication": [1, 1]}, {}, "twice"),
        ({"estimate": [1], "method": ["cc"]}, {"reference": "CC"}, "Did you mean 'cc'"),
        ({"estimate": [1], "low": [0]}, {}, "both 'low' and 'high'"),
        ({"estimate": [1]}, {"by": "n"}, "no column 'n'"),
    ],
)
def test_bad_tables(columns, options, message):
    with pytest.raises(InputError, match=message):
        performance(pd.DataFrame(columns), 0, **options)


def test_a_report_of_estimates_made_elsewhere(tmp_path):
    rows = pd.DataFrame(
        {"n": [10] * 3 + [20] * 3, "estimate": [1, 2, 3, 2, 3, 4], "se": [1, 1, 1, 1, 1, NAN]}
    )
    outcome = scenarios.run(Estimates(table=rows, truth=2, by=["n"]), out=tmp_path)
    assert by_measure(outcome.results, n=20).loc["bias", "estimate"] == 0.5
    assert "standard error: 1 of the estimates" in (tmp_path / "report.html").read_text()
