"""`fit_network` on hospitals that plain NumPy makes, with none of the simulator's code."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from estimators import fit_network, min_cell
from estimators.network.level import PRIOR_SD, USUAL_PERSISTENCE, Excess, Wander
from sim import simulate_network
from sim.models import InputError, Network
from sim.models.wards.traffic import Traffic

MONDAY = pd.Timestamp("2023-01-02")


def level(rng, days, variance=0.05, persistence=0.9):
    path = np.zeros(days)
    for day in range(1, days):
        path[day] = persistence * path[day - 1] + rng.normal(0, (variance * (1 - persistence**2)) ** 0.5)
    return np.exp(path - variance / 2)


def ward(rng, counts, mean=4.0, first=0, **labels):
    """One stay for each arrival, so many a day."""
    start = np.repeat(np.arange(len(counts)), counts) + first + rng.random(np.sum(counts))
    return pd.DataFrame(
        {"admission": start, "discharge": start + rng.gamma(2, mean / 2, len(start)), **labels}
    )


def poisson_ward(seed, days=200, rate=10, **keys):
    rng = np.random.default_rng(seed)
    return ward(rng, rng.poisson(rate, days), **keys)


def cut(visits, end):
    visits = visits[visits["admission"] < end]
    return visits.assign(discharge=visits["discharge"].where(visits["discharge"] < end))


def dated(visits, columns=("admission", "discharge")):
    return visits.assign(**{name: MONDAY + pd.to_timedelta(visits[name], unit="D") for name in columns})


def found(fit, term):
    return fit.tables["findings"].query("term == @term")


def is_near(row, truth):
    return abs(row["estimate"] - truth) < 3.5 * row["se"]


def mean_stays(model):
    traffic = Traffic(model)
    flows = np.array([arrivals.rate for arrivals in model.arrivals.values()])[:, None] * traffic.visits
    return dict(zip(model.wards, (flows * traffic.mean).sum(axis=0) / flows.sum(axis=0), strict=True))


def with_moves(seed, spells=3000, days=300):
    """From `a`, 30% go on to `icu`, and then to `a2`. Those who start in `icu` go home."""
    rng, rows = np.random.default_rng(seed), []
    for spell, start in enumerate(rng.uniform(0, days, spells)):
        path = [["icu"], ["a"], ["a", "icu", "a2"]][rng.choice(3, p=[0.2, 0.56, 0.24])]
        times = start + np.append(0, np.cumsum(rng.gamma(2, 1, len(path))))
        rows += [(spell, name, times[i], times[i + 1]) for i, name in enumerate(path)]
    return pd.DataFrame(rows, columns=["id", "ward", "admission", "discharge"])


def test_the_filter_gives_the_dense_normal_likelihood_and_the_best_linear_level():
    rng = np.random.default_rng(1)
    values, precision = rng.normal(size=40), rng.uniform(1, 9, 40)
    precision[[3, 17]] = 0
    seen, wander = precision > 0, Wander(0.3, 0.8)
    drift = 0.3 * 0.8 ** np.abs(np.subtract.outer(range(40), range(40)))
    inverse = np.linalg.inv(drift[np.ix_(seen, seen)] + np.diag(1 / precision[seen]))
    residuals = values[seen] - inverse.sum(axis=0) @ values[seen] / inverse.sum()
    dense = residuals @ inverse @ residuals - np.linalg.slogdet(inverse)[1] + np.log(inverse.sum())
    prior = (np.log(4 / (USUAL_PERSISTENCE / (1 - USUAL_PERSISTENCE))) / PRIOR_SD) ** 2
    excess = Excess(values, precision)
    assert excess.deviance(wander) == pytest.approx(dense + np.log(precision[seen]).sum() + prior)
    gain = drift[-1, seen] @ inverse
    assert excess.last_level(wander) == pytest.approx((1 + gain @ values[seen], 0.3 - gain @ drift[-1, seen]))


def test_drift_is_found_and_shared_only_by_the_classes_that_share_it():
    rng = np.random.default_rng(2)
    shared, own = level(rng, 700), level(rng, 700, 0.2)
    rates = {"a": 15 * shared, "b": 8 * shared, "c": 10 * own, "d": np.full(700, 10)}
    visits = pd.concat(ward(rng, rng.poisson(rate), **{"class": name}) for name, rate in rates.items())
    fit = fit_network(cut(visits, 700))
    follows = {name: arrivals.drift for name, arrivals in fit.model.arrivals.items()}
    assert follows["a"] == follows["b"] != follows["c"] is not None
    assert follows["d"] is None
    assert is_near(found(fit, "drift_variance").set_index("of").loc["a, b"], 0.05)
    assert is_near(found(fit, "drift_persistence").set_index("of").loc["c"], 0.9)
    assert is_near(found(fit, "drift_now").set_index("of").loc["c"], own[-1])
    assert not fit_network(cut(visits, 700), drift=False).model.drifts


def test_a_ward_whose_demand_drifts_alone_gets_a_class_of_its_own():
    rng = np.random.default_rng(3)
    rates = {"x": 10 * level(rng, 400, 0.15), "y": np.full(400, 10), "z": np.full(400, 10)}
    model = fit_network(pd.concat(ward(rng, rng.poisson(r), ward=name) for name, r in rates.items())).model
    assert {name: (list(a.to), bool(a.drift)) for name, a in model.arrivals.items() if "x" in a.to} == {
        "patients to x": (["x"], True)
    }
    assert set(model.arrivals["patients"].to) == {"y", "z"}


def test_the_calendar_of_arrivals_is_found():
    rng = np.random.default_rng(4)
    dates = pd.date_range(MONDAY, periods=1096)
    holidays = dates[5::50]
    season = np.exp(0.2 * np.cos(2 * np.pi * (dates.month - 1) / 12))
    week = np.array([1.2, 1.1, 1.1, 1.1, 1.1, 0.7, 0.7])
    rate = 20 * season * week[dates.day_of_week] * 1.1 ** (np.arange(-1096, 0) / 365.25)
    visits = ward(rng, rng.poisson(rate * np.where(dates.isin(holidays), 0.4, 1)))
    fit = fit_network(dated(cut(visits, 1096)), holidays=holidays.date)
    arrivals = fit.model.arrivals["patients"]
    assert fit.model.start == datetime.date(2026, 1, 2)
    assert arrivals.rate == pytest.approx(20 * np.mean(season), rel=0.04)
    assert arrivals.weekdays == pytest.approx(week, rel=0.06)
    assert arrivals.monthly[0] / arrivals.monthly[6] == pytest.approx(np.exp(0.4), rel=0.06)
    assert arrivals.growth == pytest.approx(0.1, abs=0.025)
    assert arrivals.holidays.factor == pytest.approx(0.4, abs=0.1)
    assert (arrivals.hourly, arrivals.drift, arrivals.booked) == (None, None, None)


def test_a_countrys_holidays_reach_beyond_the_extract():
    rng = np.random.default_rng(5)
    dates = pd.date_range(MONDAY, periods=400)
    closed = dates.isin(
        pd.to_datetime(["2023-01-02", "2023-04-07", "2023-04-10", "2023-05-01", "2023-05-08"])
    )
    visits = dated(ward(rng, rng.poisson(np.where(closed, 1, 40))))
    assert (
        datetime.date(2025, 12, 25)
        in fit_network(visits, holidays="GB-ENG").model.arrivals["patients"].holidays.dates
    )
    with pytest.raises(InputError, match="Did you mean 'ENG'"):
        fit_network(visits, holidays="GB-EN")


def test_booked_and_grouped_arrivals_are_told_from_poisson():
    rng = np.random.default_rng(6)
    counts = {
        "booked": rng.binomial(8, 0.85, 500) * (np.arange(500) % 7 < 5),
        "grouped": rng.negative_binomial(5, 1 / 3, 500),
        "plain": rng.poisson(8, 500),
    }
    model = fit_network(pd.concat(ward(rng, n, **{"class": name}) for name, n in counts.items())).model
    assert model.arrivals["booked"].booked == pytest.approx(0.85, abs=0.04)
    assert model.arrivals["booked"].weekdays[5:] == (0, 0)
    assert model.arrivals["grouped"].group_size == pytest.approx(2, abs=0.35)
    assert (model.arrivals["plain"].booked, model.arrivals["plain"].group_size) == (None, 1)


def test_spells_are_joined_and_routes_remember_the_ward_before():
    fit = fit_network(with_moves(7))
    wards = fit.model.wards
    assert fit.model.arrivals["patients"].to == pytest.approx({"a": 0.8, "icu": 0.2}, abs=0.025)
    assert wards["a"].next == pytest.approx({"icu": 0.3, "discharged": 0.7}, abs=0.03)
    assert (wards["icu"].next, wards["icu"].next_after) == ({"discharged": 1}, {"a": {"a2": 1}})
    assert not wards["icu"].wait_in_bed
    assert any("not counted twice" in note for note in fit.notes)


@settings(max_examples=4, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), dates_alone=st.booleans())
def test_neither_the_order_of_rows_nor_episodes_within_a_ward_change_the_fit(seed, dates_alone):
    visits = cut(with_moves(seed, 500, 100), 100)
    long = visits["discharge"] - visits["admission"] > 2.5
    middle = visits["admission"][long] + 1.2
    episodes = pd.concat(
        [visits[~long], visits[long].assign(discharge=middle), visits[long].assign(admission=middle)]
    )
    tables = [
        visits,
        episodes.sample(frac=1, random_state=seed).assign(id=lambda t: "s" + t["id"].astype(str)),
    ]
    if dates_alone:
        tables = [table.assign(**np.floor(table[["admission", "discharge"]])) for table in tables]
    first, second = (fit_network(table).model for table in tables)
    assert first == second


def test_a_patient_who_comes_back_is_a_new_arrival():
    visits = poisson_ward(8).assign(id=lambda t: np.arange(len(t)) % 600)
    assert fit_network(visits).model.arrivals["patients"].rate == pytest.approx(len(visits) / 200, rel=1e-3)


@pytest.mark.parametrize("dates_alone", [False, True])
def test_the_weekend_hold_and_winter_stays_are_found_and_the_twin_keeps_the_mean(dates_alone):
    rng = np.random.default_rng(9)
    visits = ward(rng, rng.poisson(15, 730))
    winter = dated(visits)["admission"].dt.month.isin([12, 1, 2])
    day = np.floor(
        visits["admission"] + (visits["discharge"] - visits["admission"]) * np.where(winter, 1.25, 1)
    )
    for weekday in (5, 6):
        day += (day % 7 == weekday) & (rng.random(len(day)) < 0.5)
    visits["discharge"] = np.maximum(day + rng.uniform(13, 17, len(day)) / 24, visits["admission"] + 0.001)
    fit = fit_network(np.floor(visits) if dates_alone else visits, clock=MONDAY.date())
    (times,) = fit.model.wards["hospital"].discharges
    assert times.held == pytest.approx({"sat": 0.5, "sun": 0.5}, abs=0.06)
    assert times.hourly is None if dates_alone else sum(times.hourly[13:17]) == pytest.approx(24, rel=0.01)
    (season,) = found(fit, "seasonal_stays").itertuples()
    assert (season.detail, season.estimate) == ("December to February", pytest.approx(1.25, abs=0.06))
    twin = simulate_network(fit.model, days=1461, rng=1).dropna(subset="left")
    nights = (np.floor(visits["discharge"]) - np.floor(visits["admission"])).mean()
    assert (np.floor(twin["left"]) - np.floor(twin["admitted"])).mean() == pytest.approx(nights, rel=0.02)


def test_a_delay_is_its_own_part_of_the_stay():
    rng = np.random.default_rng(10)
    visits = ward(rng, rng.poisson(10, 400))
    care = rng.random(len(visits)) < 0.2
    visits = visits.assign(destination=np.where(care, "care", "home"), ready=np.floor(visits["discharge"]))
    visits["discharge"] += care * rng.poisson(rng.exponential(9, len(visits)))
    fit = fit_network(cut(visits, 400))
    assert list(fit.model.delays) == ["care"]
    assert is_near(found(fit, "delay").iloc[0], 9)
    assert mean_stays(fit.model)["hospital"] == pytest.approx(4 + 0.2 * 9, rel=0.05)
    halved = fit.model.with_parameters({"delays.care.scale": 0.5})
    assert mean_stays(halved)["hospital"] == pytest.approx(4 + 0.1 * 9, rel=0.05)


@pytest.mark.parametrize(
    "chosen_by", ["admission", "presence", "discharge", "admission, with unfinished stays"]
)
def test_each_way_to_choose_an_extract_gives_the_same_hospital(chosen_by):
    everyone = poisson_ward(11, days=500, rate=20, mean=15, first=-150)
    extract = {
        "admission": everyone.query("0 <= admission < 200"),
        "presence": cut(everyone.query("discharge >= 0"), 200),
        "discharge": everyone.query("0 <= discharge < 200"),
        "admission, with unfinished stays": cut(everyone.query("admission >= 0"), 200),
    }[chosen_by]
    fit = fit_network(extract, clock=MONDAY.date())
    assert fit.model.arrivals["patients"].rate == pytest.approx(20, rel=0.05)
    assert mean_stays(fit.model)["hospital"] == pytest.approx(15, rel=0.04)
    assert not fit.model.drifts
    assert any("only finished spells" in warning for warning in fit.warnings) == (chosen_by == "discharge")
    assert any("Nobody was present" in note for note in fit.notes) == chosen_by.startswith("admission")
    if chosen_by != "discharge":
        assert (fit.model.start - MONDAY.date()).days == 200


def test_a_last_day_that_was_cut_short_and_a_stray_early_row_are_not_counted():
    stray = pd.DataFrame({"admission": [-300.5], "discharge": [-298.5]})
    fit = fit_network(pd.concat([stray, cut(poisson_ward(12, rate=40), 150.3)]), clock=MONDAY.date())
    assert "from 2023-01-02 to 2023-05-31" in fit.notes[0]


def test_wards_that_open_close_or_pause_are_fitted_on_their_open_days():
    paused = poisson_ward(16, 300, ward="paused").query("not 100 <= admission < 130")
    parts = [poisson_ward(13, 300, ward="always"), poisson_ward(14, 120, ward="closed"), paused]
    fit = fit_network(pd.concat([*parts, poisson_ward(15, 100, first=200, ward="new")]))
    rates = {next(iter(arrivals.to)): arrivals.rate for arrivals in fit.model.arrivals.values()}
    assert rates == pytest.approx({"always": 10, "new": 10, "paused": 10}, rel=0.1)
    assert any(note.startswith("closed took no patients after") for note in fit.notes)
    assert any(warning.startswith("'paused' took no patients on 30 days") for warning in fit.warnings)


def test_stays_that_were_never_closed_do_not_fill_the_hospital():
    visits = cut(poisson_ward(17, 600), 600)
    visits.loc[::20, "discharge"] = np.nan
    fit = fit_network(visits)
    assert mean_stays(fit.model)["hospital"] == pytest.approx(4, rel=0.04)
    assert any("far too long" in warning for warning in fit.warnings)


def test_a_few_contradictions_are_counted_and_named_and_many_stop_the_fit():
    visits = with_moves(18, 600, 100)
    moves = visits.index[visits["id"].duplicated(keep="last")]
    alone = visits.index[~visits["id"].duplicated(keep=False)]

    def spoilt(backwards, overlaps):
        table = visits.copy()
        table.loc[alone[:backwards], "discharge"] = table["admission"] - 1
        table.loc[moves[:overlaps], "discharge"] += 1
        return table

    fit = fit_network(pd.concat([spoilt(2, 1), visits.loc[[alone[-1]]]]))
    assert fit.left_out == {
        "stays that end before they begin": 2,
        "rows that repeat another of their spell": 1,
    }
    assert sorted(fit.tables["faults"]["row"]) == sorted([*alone[:2], moves[0]])
    with pytest.raises(InputError, match=f"rows {alone[0]}, .*the discharge is before the admission, in 40"):
        fit_network(spoilt(40, 0))
    with pytest.raises(InputError, match="100 stays had not ended when the next of the same id began"):
        fit_network(spoilt(0, 100))


def test_with_dates_alone_zero_nights_is_an_ordinary_stay():
    visits = np.floor(poisson_ward(19, mean=0.6))
    fit = fit_network(visits)
    assert (fit.nobs, fit.left_out) == (len(visits), {})
    assert mean_stays(fit.model)["hospital"] == pytest.approx(
        (visits["discharge"] - visits["admission"]).mean(), rel=1e-3
    )


def test_nothing_of_one_person_reaches_the_model(tmp_path):
    visits = with_moves(20, 800, 100).assign(**{"class": "usual", "destination": "home"})
    visits.loc[len(visits)] = [-1, "Secret ward", 50.5, 57.123456, "Secret class", "Secret place"]
    fit_network(visits).model.save(tmp_path / "model.toml")
    assert "Secret" not in (tmp_path / "model.toml").read_text("utf-8")
    assert Network.load(tmp_path / "model.toml") == fit_network(visits).model
    with min_cell(1):
        assert "Secret ward" in fit_network(visits).model.wards


def test_the_table_of_a_simulation_is_taken_as_it_is_and_its_waits_are_not_counted_twice():
    stay = {"gamma": {"mean": 2, "sd": 1}}
    wards = {"a": {"beds": 30, "stay": stay, "next": "b", "queue_limit": 0}, "b": {"beds": 11, "stay": stay}}
    truth = Network.parse({"arrivals": {"x": {"rate": 5, "to": "a"}}, "wards": wards})
    visits = simulate_network(truth, days=600, warm_up=30, rng=1)
    blocked = (visits["left"] - visits["admitted"] - visits["stay"])[visits["ward"] == "a"].mean()
    model = fit_network(visits).model
    assert blocked > 0.2
    assert mean_stays(model)["a"] == pytest.approx(2 + blocked, rel=0.04)
    limited = model.replace(wards=model.wards | {"b": model.wards["b"].replace(beds=11)})
    assert mean_stays(limited)["a"] == pytest.approx(2, rel=0.04)
    assert limited.wards["b"].wait_in_bed


@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data(), size=st.integers(1, 40), span=st.sampled_from([0.5, 3, 40, 400]))
def test_any_small_table_gives_a_network_that_runs_or_a_message(data, size, span):
    def column(values):
        return data.draw(st.lists(values, min_size=size, max_size=size))

    start = np.array(column(st.floats(0, span)))
    visits = pd.DataFrame(
        {
            "admission": start,
            "discharge": start + column(st.sampled_from([0, 0.3, 1, 9, np.nan])),
            "ward": column(st.sampled_from(["a", "b", "home", None])),
            "class": column(st.sampled_from(["x", "y"])),
            "destination": column(st.sampled_from(["a", "home", None])),
            "id": column(st.integers(0, 300)),
        }
    )
    try:
        fit = fit_network(
            visits[
                ["admission", "discharge", *data.draw(st.sets(st.sampled_from(visits.columns[2:].tolist())))]
            ]
        )
    except InputError as error:
        assert str(error).startswith("visits")  # noqa: PT017
    else:
        assert fit.summary()
        assert (simulate_network(fit.model, days=5, rng=1)["stay"] >= 0).all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"admission": [1.0]}, "no column 'discharge'"),
        ({"admission": [np.nan], "discharge": [1.0]}, "no row has an admission"),
        ({"admission": [1.0], "discharge": [np.nan]}, "no spell has ended"),
        ({"admission": ["01/02/2024"], "discharge": ["03/02/2024"]}, "'admission' is not a date"),
        ({"admission": [1.0, 2], "discharge": [3, 1e9]}, "row 1: 'discharge' is over 50 years"),
        ({"admission": range(101), "discharge": range(101), "ward": range(101)}, "the limit is 100"),
    ],
)
def test_bad_tables_get_one_message(table, message):
    with pytest.raises(InputError, match=message):
        fit_network(pd.DataFrame(table))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("days", "wards", "rate", "dates_alone"), [(730, 1, 10, False), (730, 4, 6, True), (120, 1, 4, False)]
)
def test_poisson_hospitals_show_no_drift_hold_or_season_in_95_percent_of_samples(
    days, wards, rate, dates_alone
):
    samples, false = 500, 0
    for seed in range(samples):
        rng = np.random.default_rng([days, wards, seed])
        visits = pd.concat(ward(rng, rng.poisson(rate, days + 60), 3 + w, -60, ward=w) for w in range(wards))
        visits = cut(
            visits.assign(**{"class": rng.integers(min(wards, 2), size=len(visits))}).query("discharge > 0"),
            days,
        )
        terms = fit_network(np.floor(visits) if dates_alone else visits).tables["findings"]["term"]
        false += terms.isin(["drift_variance", "held", "seasonal_stays"]).any()
    print(f"{false} of {samples} samples showed one")
    assert false / samples <= 0.05, stats.binomtest(false, samples).proportion_ci()
