import numpy as np
import pandas as pd
import pytest

from estimators import fit_phase_type, min_cell
from estimators.core.formulas import Design
from estimators.core.tables import Table
from sim.core.disclosure import inner_range, pool_rare_labels
from sim.models import InputError, PhaseType


def stays(**counts):
    diagnosis = np.repeat(list(counts), list(counts.values()))
    los = np.random.default_rng(1).exponential(5, len(diagnosis))
    return pd.DataFrame({"los": los, "diagnosis": diagnosis})


def terms(formula, frame):
    return Design.from_formula(formula, Table("stays", frame)).terms


def test_rare_levels_share_one_effect_and_are_not_named(tmp_path):
    table = stays(anthrax=1, fracture=40, leprosy=2, rabies=3, stroke=30)
    fit = fit_phase_type(table, phases=1, covariates="diagnosis")
    fit.model.save(tmp_path / "model.toml")
    text = (tmp_path / "model.toml").read_text("utf-8") + fit.summary()
    assert not any(name in text for name in ("anthrax", "leprosy", "rabies"))
    assert "pooled" in fit.summary()
    # An exponential stay's fitted mean is its group's own.
    model, rare = PhaseType.load(tmp_path / "model.toml"), ~table["diagnosis"].isin(["fracture", "stroke"])
    assert model.law({"diagnosis": "(other)"}).mean() == pytest.approx(table["los"][rare].mean(), rel=1e-3)
    assert model.law().mean() == pytest.approx(table["los"].mean(), rel=1e-3)
    model.check_covariates(model.terms(), table)
    with pytest.raises(InputError, match="knows no diagnosis 'strok'"):
        model.law({"diagnosis": "strok"})


def test_a_pool_that_is_too_small_counts_with_the_reference():
    table = stays(anthrax=1, fracture=40, stroke=30)
    assert terms("diagnosis", table) == ("diagnosis[stroke]",)
    with min_cell(1):
        assert terms("diagnosis", table) == ("diagnosis[fracture]", "diagnosis[stroke]")


def test_people_are_counted_and_not_their_rows():
    table = stays(anthrax=10, fracture=40, stroke=30).assign(id=np.r_[np.zeros(10), np.arange(1, 71)])
    assert terms("diagnosis", table) == ("diagnosis[stroke]",)


def test_a_flag_that_few_have_gets_no_effect():
    table = stays(a=50).assign(flag=np.arange(50) == 7, age=np.arange(50.0))
    assert terms("flag + age", table) == ("age",)
    assert Design.from_formula("flag", Table("stays", table)).levels == {"flag": ("0", "(other)")}


@pytest.mark.parametrize("formula", ["I(age > 47)", "diagnosis * old"])
def test_a_term_that_singles_out_a_few_is_refused(formula):
    table = stays(a=25, b=25).assign(age=np.arange(50.0), old=np.arange(50) > 22)
    with pytest.raises(InputError, match=r"singles out fewer than 5.*min_cell"):
        terms(formula, table)


def test_a_splines_outer_knots_are_nobodys_extremes():
    table = stays(a=50).assign(age=np.r_[np.arange(60.0, 109), 117])
    assert "knots=[64.0, 84.5, 105.0]" in terms("ns(age, df=2)", table)[0]


def test_labels_are_pooled_or_join_the_commonest():
    labels = pd.Series([*"a" * 6, *"b" * 7, *"cd", None])
    assert pool_rare_labels(labels).value_counts().to_dict() == {"b": 9, "a": 6}
    labels = pd.Series([*"a" * 6, *"cdeff", None])
    assert pool_rare_labels(labels).value_counts().to_dict() == {"a": 6, "(other)": 5}


def test_an_inner_range_rests_on_five_people():
    assert inner_range(np.arange(20)) == (4, 15)
    assert inner_range(np.arange(20), ids=np.arange(20) // 2) == (8, 11)
