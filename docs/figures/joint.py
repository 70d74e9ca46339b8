"""Why a marker's mean among the living misleads."""

from scenarios.report.charts import Axis, Chart, Line, Points
from sim import simulate_joint
from sim.models import JointModel

TREND = 0.15


def chart() -> Chart:
    model = JointModel(
        marker={"effects": {"Intercept": 0, "time": TREND}, "sd": 0.4},
        random={"intercept": 0.8, "slope": 0.15},
        association={"value": 1.3},
        baseline=-3.0,
    )
    measurements, _ = simulate_joint(model, 20_000, follow_up=10, every=1, rng=1)
    living = measurements.groupby("time")["marker"].mean()
    marks = [
        Line(living.index, TREND * living.index, label="The true mean path"),
        Points(living.index, living, colour=1, joined=True, label="The mean among the living"),
    ]
    return Chart("Deaths hide the trend", Axis("Years"), Axis("Marker"), marks)
