import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scenarios
from scenarios import Estimates, performance
from scenarios.report.paper import as_latex, as_markdown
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
    powers["interval_width"] = 1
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
    assert "standard error: 1 of the estimates" in (tmp_path / "report.html").read_text("utf-8")


def test_degrees_of_freedom_level_and_p_values_agree_with_rsimsum_and_simdesign():
    rows = pd.DataFrame(
        {
            "method": list("aaaaaabbbbbb"),
            "estimate": [0.2, 1.9, 1.1, 0.4, 2.8, 1.3, 0.9, 1.4, 1.0, 0.1, 2.0, 1.7],
            "se": [0.3, 0.35, 0.5, 0.2, 0.6, 0.4, 0.25, 0.15, 0.3, 0.4, 0.2, 0.33],
            "df": [3, 5, 8, 4, 30, 6] * 2,
            "pvalue": [0.001, 0.1, 0.2, 0.05, 0.5, 0.099] * 2,
        }
    )
    found = performance(rows, 1, level=0.9, measures={"mae": lambda own: (own["estimate"] - 1).abs().mean()})
    a, b = by_measure(found, method="a"), by_measure(found, method="b")
    # rsimsum 0.13.0's simsum, with df and level = 0.9. Its power ignores df, so a's is by hand: 4 of 6.
    of_intervals = ["coverage", "bias_eliminated_coverage", "power"]
    assert list(a.loc[of_intervals, "estimate"]) == pytest.approx([0.333333333, 0.5, 4 / 6])
    assert list(b.loc[of_intervals, "mcse"]) == pytest.approx([0.19245009, 0.19245009, 0.152145155])
    # SimDesign 2.19.2's EDR, ECR with CI_width, and MAE.
    expected = [0.666666667, 1.521015994, 0.75]
    assert list(a.loc[["rejection_rate", "interval_width", "mae"], "estimate"]) == pytest.approx(expected)


def test_the_bootstrap_error_of_an_own_mean_is_that_of_the_formula():
    rows = pd.DataFrame({"estimate": np.random.default_rng(1).exponential(size=200)})
    found = by_measure(performance(rows, measures={"own": lambda own: own["estimate"].mean()}))["mcse"]
    # Three times the error of 400 resamples.
    assert found["own"] == pytest.approx(found["mean"], rel=3 / 800**0.5)


def test_with_a_varying_truth_the_spread_is_that_of_the_errors():
    truth = np.array([0, 100, 200, 300] * 2)
    errors = [-2, 2, -2, 2, 1, -1, -1, 1]
    rows = pd.DataFrame({"method": list("aaaabbbb"), "truth": truth, "estimate": truth + errors, "se": 1})
    found = by_measure(performance(rows), method="b")["estimate"]
    expected = [(4 / 3) ** 0.5, (3 / 4) ** 0.5 - 1, 3]
    assert list(found[["empirical_se", "model_se_error", "relative_precision"]]) == pytest.approx(expected)


def test_other_names_of_an_interval_are_read_but_a_setting_is_never_taken_for_one():
    rows = pd.DataFrame({"estimate": [1, 1], "se": 0.1, "lower": [0, 0.5], "upper": [3, 3], "df": 0})
    assert by_measure(performance(rows, 2, by="df")).loc["coverage", "estimate"] == 1


def test_a_table_for_a_paper_keeps_text_as_text():
    rows = pd.DataFrame({"method": "a_1 & 50%|", "estimate": [1, 2, 3, 6], "se": [1, 1, 1, 2]})
    table = scenarios.paper_table(performance(rows, 2), ["bias", "coverage"])
    assert table.to_numpy().tolist() == [["a_1 & 50%|", "2", "1.0 (1.1)", "75.0% (21.7)"]]
    assert r"a\_1 \& 50\%\textbar{} & 2 & 1.0 (1.1) & 75.0\% (21.7) \\" in as_latex(table)
    assert r"| a\_1 & 50%\| | 2 |" in as_markdown(table)
