"""What each design of windows claims, when deaths are purely random and most leave an ambulance claim."""

from estimators import fit_mortality
from scenarios.report.charts import GREY, Axis, Chart, Points, Rule
from sim import simulate_cohort
from sim.models import CohortModel


def chart() -> Chart:
    kinds = {"family": "categorical", "probabilities": {"visit": 6, "ambulance": 0.02}}
    model = CohortModel(
        states=["alive"], initial=[1], per=365, rates="kind", death=[0.094], marks={"kind": kinds}
    )
    last_claim = {"probability": 0.8, "marks": {"kind": "ambulance"}}
    cohort = simulate_cohort(model, people=10_000, follow_up=730, last_claim=last_claim, rng=1)
    options = {"learner": "logistic", "design": "death_anchored", "split": (0.4, 0.2, 0.4), "rng": 1}
    anchored = fit_mortality(cohort.events, cohort.people, **options)
    marks = [Rule(x=0.5, colour=GREY, dash="dashed", label="A coin")]
    for row, fit in enumerate((anchored.prospective, anchored)):
        auc = fit.table.loc["auc"]
        marks.append(Points([auc.estimate], [row], low=[auc.low], high=[auc.high], bars="x", colour=row))
    names = {0: "One index date", 1: "Counting back from death"}
    designs = Axis(ticks=names, limits=(1.6, -0.6), grid=False)
    return Chart("", Axis("AUC, with its 95% interval", limits=(0.4, 1)), designs, marks, height=2)
