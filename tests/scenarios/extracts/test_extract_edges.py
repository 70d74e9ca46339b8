"""Stays that an extract lacks, or holds only in part, at its start and its end."""

import numpy as np
import pandas as pd


class TestEdgesOfAnExtract:
    """A ward in a steady state, of which an extract covers days 100 to 160."""

    rng = np.random.default_rng(5)
    came = np.sort(rng.integers(0, 161, 3000))
    went = came + np.round(rng.lognormal(2, 0.7, 3000))

    def read(self, read_frames, rows, went=None, **settings):
        days = {"admission": self.came, "discharge": self.went if went is None else went}
        frame = pd.DataFrame(
            {name: pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D") for name, day in days.items()}
        )
        return read_frames((), ("entry", "max_los"), stays=frame[rows], **settings)["stays"].frame

    def test_only_finished_stays(self, read_frames):
        rows = (self.came >= 100) & (self.went <= 160)
        frame = self.read(read_frames, rows)
        assert (list(frame), list(frame["max_los"])) == (["los", "max_los"], list(160 - self.came[rows]))

    def test_those_who_were_already_in(self, read_frames):
        rows, went = self.went >= 100, np.where(self.went > 160, np.nan, self.went)
        entry = list(np.maximum(100 - self.came[rows], 0))
        assert list(self.read(read_frames, rows, went)["entry"]) == entry
        assert list(self.read(read_frames, self.came >= 0, went, start="2024-04-10")["entry"]) == entry

    def test_neither_when_chosen_by_admission_or_by_discharge(self, read_frames):
        assert list(self.read(read_frames, self.came >= 100)) == ["los"]
        assert list(self.read(read_frames, (self.went >= 100) & (self.went <= 160))) == ["los"]
