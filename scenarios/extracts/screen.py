"""The one screen, for every command: would a few rows, or a clash between columns, change the answer?

A reader shows the screen each column that the answer rests on, and then calls `settle`. That stops with one
message for all that was found, unless the user has said what to do with suspect rows.
"""

from typing import NamedTuple

import numpy as np

from scenarios.extracts import outliers
from scenarios.files.stack import NEXT_FILE, Stack
from sim.core.clock import YEAR
from sim.core.errors import InputError, Option, listing, plural
from sim.core.spec import Array

MATERIAL = 0.015
"""Assumed: a change of this share in a mean, or a standard deviation, is a change in the answer."""
STOP_CHANCE = 4e-4
"""A leap beyond the tail that fewer clean files than this would show stops the run."""
WARNING_CHANCE = 0.01
LARGEST_CHANCE = 0.03
"""A longest stay that fewer files would show, by the law of the others, is named in a warning."""
OLDEST_AGE = 115
"""Assumed: an age past this was worked out from a date of birth that stands for none, or hides the oldest."""
MANY_REPEATS = 0.05
"""Assumed: true claims that are alike in every column hold less than this share of the cost."""
SERIAL_DATES = (15_000, 60_000)
"""What spreadsheets, SAS and Stata count the days of our times as."""
KEEP, DROP = Option("suspect_rows", "keep"), Option("suspect_rows", "drop")
_LARGE_CODES = outliers.PLACEHOLDERS[outliers.PLACEHOLDERS > 0]


class _Finding(NamedTuple):
    rows: Array
    name: str
    problem: str
    may_be_right: bool = True


def _change_in_mean(values: Array, rows: Array) -> float:
    """By what share these rows move the mean of the others."""
    others = values[~rows & ~np.isnan(values)]
    if not len(others) or not others.any():
        return np.inf
    with np.errstate(over="ignore"):
        return float(abs(np.nanmean(values) / others.mean() - 1))


def _largest_is_unlikely(sample: Array, rows: int) -> bool:
    """In a file so large that it is sampled, one row that moves the mean is a leap, and is found as one."""
    return rows < outliers.SAMPLE and outliers.chance_of_largest(sample) < LARGEST_CHANCE


class Screen:
    """Gathers the suspect rows of a table. `index` labels its rows, if they are not those of the files."""

    def __init__(self, stack: Stack, index: Array | None = None) -> None:
        self.stack = stack
        self.index = stack.index if index is None else index
        self.keep = np.ones(len(self.index), bool)
        self._findings: list[_Finding] = []

    def _place(self, rows: Array) -> str:
        lines = np.sort(self.index[rows].astype(np.int64) % NEXT_FILE)
        return f"{plural('line', len(lines))} {listing(lines)}"

    def _without_findings(self, values: Array) -> Array:
        """The values, with NaN in the rows that are already suspect, which would hide any others."""
        for finding in self._findings:
            values = np.where(finding.rows, np.nan, values)
        return values

    def suspect(self, rows: Array, name: str, problem: str) -> None:
        """Note rows that look wrong in our column `name`, and would change the answer if they are."""
        kept_lines = self.stack.setting("keep_lines")
        if kept_lines:
            rows = rows & ~np.isin(self.index.astype(np.int64) % NEXT_FILE, kept_lines)
        if rows.any():
            self._findings.append(_Finding(rows, name, problem))

    def impossible(self, rows: Array, name: str, problem: str, reason: str) -> None:
        """Note rows that cannot be right. If too few to matter, they are left out under `reason`."""
        if rows.sum() > MATERIAL * len(rows):
            self._findings.append(_Finding(rows, name, problem, may_be_right=False))
        elif rows.any():
            self.keep &= self.stack.leave_out(rows, reason)
            self.stack.warnings.append(f"In {self._place(rows)}, which the fit leaves out, {problem}")

    def clash(self, name: str, problem: str, remedy: str) -> None:
        """Stop at a clash that no few rows cause, unless the user has said to keep what is suspect."""
        if self.stack.setting("suspect_rows") != "keep":
            raise self.stack.error(
                problem, f"{remedy} If the files are right as they are, give {KEEP}.", name
            )
        self.stack.doubt(f"Kept as asked, although {problem}")

    def _warn(self, rows: Array, problem: str) -> None:
        self.stack.doubt(f"Check {self._place(rows)}, on which the answer leans: {problem}")

    def _outliers(self, rows: Array, weights: Array, name: str, what: str, chance: float = 0) -> None:
        """Stop at, or warn of, rows that stand out and move the mean of `weights`."""
        if not rows.any() or _change_in_mean(weights, rows) <= MATERIAL:
            return
        problem = f"'{self.stack.title_of(name)}' {what}."
        if chance < STOP_CHANCE:
            self.suspect(rows, name, problem)
        else:
            self._warn(rows, problem)

    def _placeholder(self, values: Array, code: float, weights: Array, name: str) -> None:
        what = f"is {code:.10g}, which looks like a code for an unknown value"
        self._outliers(values == code, self._without_findings(weights), name, what)

    def totals(self, values: Array, name: str) -> None:
        """Look for rows that are the sum of others, in a column that is in the files' order."""
        rows = np.zeros(len(values), bool)
        rows[outliers.sums_of_rows(values)] = True
        self.suspect(rows, name, f"'{self.stack.title_of(name)}' is the sum of other rows, as a total is.")

    def sizes(self, values: Array, name: str, *, heavy_tail: bool = False, what: str = "") -> None:
        """Screen lengths of time or amounts, on whose mean the answer rests. NaN marks a row to pass over.

        values: A size for each row.
        name: Our name for the column that a message should blame.
        heavy_tail: Whether true sizes may follow a power law, as costs do.
        what: What the column does wrong, if it does not hold the sizes themselves.
        """
        if not what:
            self.totals(values, name)
            values = self._without_findings(values)
            sample = outliers.thinned(values)
            codes = (
                _LARGE_CODES if heavy_tail else np.union1d(_LARGE_CODES, outliers.repeated_maximum(sample))
            )
            for code in outliers.placeholders_in(sample, codes, spikes=not heavy_tail):
                self._placeholder(values, code, values, name)
        # Once the wildest are set aside, others may stand out.
        for _ in range(3):
            values = self._without_findings(values)
            before = len(self._findings)
            sample = outliers.thinned(values)
            leap = outliers.leap_in_tail(sample, heavy_tail=heavy_tail)
            problem = what or "is far beyond the other rows"
            if leap.chance <= WARNING_CHANCE:
                self._outliers(values >= leap.smallest, values, name, problem, leap.chance)
            elif not heavy_tail and _largest_is_unlikely(sample, len(values)):
                self._outliers(values == sample.max(), values, name, problem, WARNING_CHANCE)
            elif not heavy_tail:
                self._note_largest(values, sample, name)
            if len(self._findings) == before:
                break

    def _note_largest(self, values: Array, sample: Array, name: str) -> None:
        """In a small file one row may sway the mean and still be ordinary, so that no test can judge it."""
        if not outliers.FEWEST < len(sample) <= len(values) < outliers.SAMPLE:
            return
        rows = values == sample.max()
        if rows.sum() == 1 and _change_in_mean(values, rows) > MATERIAL:
            self.stack.notes.append(
                f"The longest time, by '{self.stack.title_of(name)}' in {self._place(rows)}, moves the mean "
                "by itself. It fits the others' tail, but in a file of this size a slip could too."
            )

    def repeats(self, rows: Array, amounts: Array, name: str) -> None:
        """Screen `rows` that repeat earlier ones whole, as they do where two extracts overlap."""
        share = np.nansum(amounts[rows]) / max(np.nansum(amounts), 1e-9)
        title = self.stack.title_of(name)
        problem = f"the row repeats an earlier one. Such rows hold {share:.0%} of '{title}'."
        if share > MANY_REPEATS:
            self.suspect(rows, name, problem)
        elif share > MATERIAL:
            self._warn(rows, problem)

    def measures(self, values: Array, name: str, *, heavy_tail: bool = True, tail: bool = True) -> None:
        """Screen a covariate or marker, on whose spread the answer rests. `tail` seeks wild values too."""
        sample = outliers.thinned(self._without_findings(values))
        if not len(sample):
            return
        centre = np.median(sample)

        def squares() -> Array:
            return np.asarray(self._without_findings(np.minimum(np.abs(values - centre), 1e100) ** 2))

        for code in outliers.placeholders_in(sample):
            self._placeholder(values, code, squares(), name)
            sample = sample[sample != code]
        if name.casefold() == "age" and np.quantile(sample, 0.75) < OLDEST_AGE < sample.max():
            rows = self._without_findings(values) > OLDEST_AGE
            self._outliers(rows, squares(), name, f"is over {OLDEST_AGE}")
        if tail and len(np.unique(sample)) > outliers.FEWEST:
            leap = outliers.leap_in_tail(np.abs(sample - centre), heavy_tail=heavy_tail)
            if leap.chance < STOP_CHANCE:
                rows = self._without_findings(np.abs(values - centre)) >= leap.smallest
                self._outliers(rows, squares(), name, "is far from the other rows")

    def busiest_ids(self, person: Array, counts: Array, name: str) -> None:
        """Screen for an id, such as 0 or "unknown", that stands for many people. `counts` are their rows."""
        leap = outliers.leap_in_tail(counts.astype(float), heavy_tail=True)
        busiest = counts >= leap.smallest
        if leap.chance < STOP_CHANCE and counts[busiest].sum() > MATERIAL * counts.sum():
            problem = f"'{self.stack.title_of(name)}' repeats far more than any other, as 'unknown' would."
            self.suspect(np.append(busiest, False)[person], name, problem)

    def follow_up(self, lengths: Array, exits: Array, *, dated: bool) -> None:
        """Screen each person's length of follow-up, and the exit that ends it."""
        if not dated:
            for code in outliers.placeholders_in(outliers.thinned(exits), _LARGE_CODES):
                self._placeholder(exits, code, lengths, "exit")
        self.sizes(lengths, "exit", what="gives a follow-up far longer than the other rows")

    def far_dates(self, days: Array, name: str, *, dated: bool = True) -> None:
        """Screen times whose span the answer rests on, as it does where the first and last bound a period."""
        rows = outliers.far_from_the_rest(self._without_findings(days), YEAR if dated else 0)
        self.suspect(rows, name, f"'{self.stack.title_of(name)}' lies far outside the other rows' times.")

    def last_date(self, days: Array, name: str, *, dated: bool) -> float:
        """The last of these times, which is to stand for the end of the data. Any far beyond are suspect."""
        rows = outliers.far_from_the_rest(days, YEAR if dated else 0)
        if rows.any():
            rows &= days > np.nanmedian(days)
        self.suspect(rows, name, f"'{self.stack.title_of(name)}' lies far outside the other rows' times.")
        return float(np.nanmax(days if self.stack.setting("suspect_rows") == "keep" else days[~rows]))

    def serial_dates(self, numbers: Array, name: str) -> None:
        """Stop if times that should count from 0 are dates that were saved as numbers."""
        sample = outliers.thinned(numbers[: outliers.SAMPLE])
        first, last = sample.min(initial=np.inf), sample.max(initial=-np.inf)
        if SERIAL_DATES[0] < first <= last < SERIAL_DATES[1]:
            problem = (
                f"'{self.stack.title_of(name)}' looks like a spreadsheet's serial dates, saved as numbers."
            )
            self.clash(name, problem, "Save them as dates, like 2008-03-15, or count the days from 0.")

    def _question(self, findings: list[_Finding]) -> InputError:
        first = findings[0]
        problem = first.problem
        for other in findings[1:4]:
            problem += f" In {self._place(other.rows)}, {other.problem}"
        remedy = f"This would change the answer. Correct the file, or give {DROP} to leave those rows out"
        if any(finding.may_be_right for finding in findings):
            remedy += f", or {KEEP} if they are right"
        return self.stack.error(problem, f"{remedy}.", first.name, self.index[first.rows])

    def settle(self) -> Array:
        """Which rows to keep. Raises if any are suspect and the user has not said what to do with them."""
        answer = self.stack.setting("suspect_rows")
        unanswered = [
            finding
            for finding in self._findings
            if not answer or (answer == "keep" and not finding.may_be_right)
        ]
        if unanswered:
            raise self._question(unanswered)
        for finding in self._findings:
            if answer == "drop":
                self.keep &= self.stack.leave_out(self.keep & finding.rows, "suspect rows")
            done = "Left out" if answer == "drop" else "Kept"
            self.stack.doubt(f"{done} as asked: {self._place(finding.rows)}, where {finding.problem}")
        return self.keep
