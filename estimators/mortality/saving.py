"""The file of a saved predictor: JSON that holds only numbers and names, and is checked as it is read."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from estimators.mortality.drift import TrainingSummary
from estimators.mortality.options import LearnerName, StudyPeriod
from estimators.mortality.predictor import CalibratedScorer, PredictorInputs, RiskPredictor
from estimators.mortality.scorers import LinearScorer, Scorer, TreeScorer
from estimators.mortality.trees import Trees
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Positive, Spec
from sim.models.model import FORMAT_VERSION, current_format

FILE_NAME = "predictor.json"
FIT_AGAIN = "Name a file that `truthbed fit mortality` or `save` wrote, or fit it again."
Position = Annotated[int, Field(ge=-1, lt=2**31 - 1)]


class SavedTrees(Spec):
    """Decision trees, with the nodes of all of them in one list."""

    averaged: bool
    """Whether the leaves are a forest's shares, which are averaged, or boosted log-odds, which are added."""
    roots: list[Position]
    """Each tree's first node."""
    feature: list[Position]
    """The input on which each node splits, or -1 for a leaf."""
    threshold: list[float]
    """A row goes left if its input, in single precision, is below this."""
    left: list[Position]
    """Each node's left child. The right child is the node after that."""
    value: list[float]
    """Each node's prediction."""

    def scorer(self) -> TreeScorer:
        """These trees, ready to score."""
        return TreeScorer(
            Trees.of(self.roots, self.feature, self.threshold, self.left, self.value), self.averaged
        )


class SavedTable(Spec):
    """A table of the fit's summary."""

    index: list[str | None]
    """The names of the first columns, which label the rows."""
    columns: list[str]
    """The names of the other columns."""
    rows: list[list[bool | int | float | str | None]]
    """The labels and values of each row."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> "SavedTable":
        """A DataFrame, with null for what is not finite."""
        flat = table.reset_index(allow_duplicates=True).replace([np.inf, -np.inf], np.nan)
        rows = flat.astype(object).where(flat.notna(), None).to_numpy().tolist()
        return cls(index=list(table.index.names), columns=list(table.columns), rows=rows)

    @model_validator(mode="after")
    def _rectangular(self) -> Self:
        if not self.index or any(len(row) != len(self.index) + len(self.columns) for row in self.rows):
            raise InputError("its rows do not match its columns.", FIT_AGAIN)
        return self

    def frame(self) -> pd.DataFrame:
        """The DataFrame again."""
        levels = list(range(len(self.index)))
        rows = [[np.nan if cell is None else cell for cell in row] for row in self.rows]
        table = pd.DataFrame(rows, columns=[*levels, *self.columns]).set_index(levels)
        return table.rename_axis(self.index).set_axis(self.columns, axis=1)


class SavedPredictor(Spec):
    """What scoring needs."""

    period: StudyPeriod
    """What is predicted, and from how many years of claims."""
    inputs: PredictorInputs
    """The covariates' terms and then the features, each as its kind, code, measure and year."""
    linear: list[float] | None = None
    """A logistic regression's intercept, and then its coefficient of each input."""
    trees: SavedTrees | None = None
    """A forest, or boosted trees."""
    calibration: tuple[float, Positive]
    """The intercept and slope that turn a score into log-odds."""
    importances: list[float]
    """Each input's share of the importance."""
    typical_contributions: list[float]
    """What each input adds to the score of an average member."""
    training: TrainingSummary
    """The totals and means with which new data are compared."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        size = len(self.inputs.names)
        by_feature = [self.training.caps, self.training.means, self.training.sds]
        fitting = [
            len(set(self.inputs.names))
            == len(self.importances)
            == len(self.typical_contributions)
            == size
            > 0,
            all(len(values) == len(self.inputs.features) for values in by_feature),
            len(self.training.ranges) == len(self.inputs.covariates.terms),
            all(len(months) == 12 for months in self.training.monthly.values()),
            self.trees.scorer().trees.is_valid(size) if self.trees else len(self.linear or ()) == size + 1,
        ]
        if not all(fitting):
            raise InputError("its parts do not fit together.", FIT_AGAIN)
        return self

    @classmethod
    def of(cls, predictor: RiskPredictor) -> "SavedPredictor":
        """A predictor as data. A user's own classifier is refused, since only a pickle could hold it."""
        scorer = predictor.model.scorer
        learnt: dict[str, Any]
        if isinstance(scorer, LinearScorer):
            learnt = {"linear": [scorer.intercept, *scorer.coefficients.tolist()]}
        elif isinstance(scorer, TreeScorer):
            columns = {name: column.tolist() for name, column in scorer.trees._asdict().items()}
            # The shortest decimals that give the same single-precision numbers.
            columns["threshold"] = scorer.trees.threshold.astype(str).astype(float).tolist()
            learnt = {"trees": SavedTrees(averaged=scorer.averaged, **columns)}
        else:
            remedy = f"Use a built-in learner, such as {Option('learner', 'xgboost')}."
            raise InputError("Your own classifier cannot be saved as data.", remedy)
        return cls(
            period=predictor.period,
            inputs=predictor.inputs,
            calibration=(predictor.model.intercept, predictor.model.slope),
            importances=predictor.importances.tolist(),
            typical_contributions=predictor.typical_contributions.tolist(),
            training=predictor.training,
            **learnt,
        )

    def predictor(self) -> RiskPredictor:
        """The predictor again."""
        scorer: Scorer
        if self.trees:
            scorer = self.trees.scorer()
        else:
            assert self.linear
            scorer = LinearScorer(self.linear[0], np.array(self.linear[1:]))
        model = CalibratedScorer(scorer, *self.calibration)
        typical = np.array(self.typical_contributions)
        return RiskPredictor(
            self.period, self.inputs, model, np.array(self.importances), typical, self.training
        )


class PredictorFile(Spec):
    """A predictor, and what is known of its training and its accuracy."""

    kind: Literal["predictor"]
    """What the file holds."""
    learner: LearnerName
    """The learner that was trained."""
    index_time: float
    """The index date of training, on `clock`."""
    clock: Clock
    """The clock of the training data."""
    threshold: float
    """The risk from which a person is flagged."""
    folds: int
    """The folds of the cross-validation, or 0 after a split."""
    repeats: int
    """How many times it was cross-validated."""
    later_times: tuple[float, float] | None = None
    """The index dates of training and of testing, in the validation on a later year."""
    left_out: dict[str, int]
    """How many people or claims training left out, by reason."""
    notes: tuple[str, ...]
    """What a reader of the measures should be told."""
    tables: dict[str, SavedTable]
    """The fit's tables, by name."""
    predictor: SavedPredictor
    """What scoring needs."""

    def text(self) -> str:
        """The file's contents, with a line for each key."""
        data = {"format_version": FORMAT_VERSION, **self.to_data()}
        lines = [
            f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in data.items()
        ]
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def read(cls, path: Path) -> "PredictorFile":
        """The file at `path`."""
        try:
            data = json.loads(path.read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror}).", FIT_AGAIN, file=str(path)) from None
        except (ValueError, RecursionError):
            data = None
        if not isinstance(data, dict) or data.get("kind") != "predictor":
            raise InputError("it does not hold a predictor.", FIT_AGAIN, file=str(path))
        try:
            return cls.parse(current_format(data))
        except InputError as error:
            raise error.within(file=str(path)) from None


def file_in(path: str | Path) -> Path:
    """`path` itself if it names a JSON file, or else the predictor's file in that folder."""
    path = Path(path)
    return path if path.suffix.lower() == ".json" or path.is_file() else path / FILE_NAME
