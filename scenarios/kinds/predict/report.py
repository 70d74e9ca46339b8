"""The report on a list of risks. Only predictions.csv tells of individuals."""

from estimators.mortality.drift import MIN_PEOPLE
from estimators.mortality.options import LEARNERS
from scenarios.predicting.risk_list import RiskList
from scenarios.report import numbers, risks
from scenarios.report.outcome import Grid, KeyFigure, Outcome, Section
from scenarios.report.prose import Prose

prose = Prose(__file__)

MOST_REASONS = 10


def _risks_section(found: RiskList) -> Section:
    ranks = found.by_rank()
    reasons = found.main_reasons().head(MOST_REASONS)
    headings = ["Highest risks", "People", "Mean risk", f"Expected {found.cases}"]
    formats = {"Highest risks": ".0%", "Mean risk": ".1%", headings[-1]: ",.1f"}
    blocks: list[str | Grid] = [
        prose("about_file"),
        Grid(prose("ranks_caption"), ranks.set_axis(headings, axis=1), formats, people=ranks["people"]),
    ]
    if len(reasons):
        table = reasons.set_axis(["Reason", "People"], axis=1)
        blocks.append(Grid(prose("reasons_caption", found=found), table, people=reasons["people"]))
    blocks += [f"Not scored: {count:,} {reason}." for reason, count in found.left_out.items()]
    if found.fit:
        blocks.insert(0, prose("about_predictor", fit=found.fit, learners=LEARNERS))
    return Section("The risks", blocks)


def _comparisons(found: RiskList) -> dict[str, bool | None]:
    """The verdict: the claims against training's, and the risks against any outcomes."""
    held: dict[str, bool | None] = {}
    if found.fit and found.scored < MIN_PEOPLE and not found.differences:
        held[prose("too_few_to_compare", least=MIN_PEOPLE)] = None
    elif found.fit:
        held[prose("like_training", differences=found.differences)] = not found.differences
    if found.validation is None:
        return held | {prose("not_validated", why=found.why_not_validated): None}
    ranking = risks.ranking_comparison(found.validation)
    return held | ranking | risks.calibration_comparisons(found.validation.table)


def outcome(found: RiskList) -> Outcome:
    """The answer, files and report."""
    ranks = found.by_rank()
    figures = [KeyFigure("People scored", numbers.number(found.scored), f"of {len(found.table):,}")]
    sections = [_risks_section(found)]
    tables = {"predictions": found.table.rename_axis("id").reset_index()}
    summary = {"index_time": found.index_time, "scored": found.scored, "mean_risk": found.mean_risk}
    warnings = list(found.warnings)
    metrics = {}
    validation = found.validation
    if validation:
        figures += risks.key_figures(validation)
        measures = risks.measures_grid(prose("measures_caption"), {"On these people": validation.table})
        calibration = risks.calibration_figure({"": validation.calibration})
        sections.append(Section("Did the risks come true?", [measures, calibration]))
        sections += risks.validation_sections(validation, found.cases)
        tables |= {"measures": validation.table.reset_index(), **risks.validation_tables(validation)}
        metrics = {"metrics": validation.table["estimate"].to_dict()}
        if found.is_miscalibrated:
            warnings.append(prose("miscalibrated", ratio=validation.table.loc["calibration_ratio"]))
    else:
        figures.append(KeyFigure("Mean predicted risk", numbers.percent(found.mean_risk)))
    return Outcome(
        prose("answer", found=found),
        ranks,
        sections,
        figures,
        warnings=warnings,
        comparisons=_comparisons(found),
        tables=tables,
        summary={**summary, **metrics, "left_out": found.left_out},
        people={"results": ranks["people"].to_numpy()},
        private=["predictions.csv"],
    )
