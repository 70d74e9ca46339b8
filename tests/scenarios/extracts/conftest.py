import pytest

from scenarios.extracts.data import Data
from scenarios.extracts.request import Abilities


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def read_frames():
    """Saves DataFrames as CSV files named for their tables, and reads them as a fit would."""

    def read(required=(), optional=(), abilities=None, **settings):
        table = next(name for name in ("events", "measurements", "stays", "visits") if name in settings)
        for name in {table, "people"} & set(settings):
            frames = settings[name] if isinstance(settings[name], list) else [settings[name]]
            settings[name] = [{"file": f"{name}{i or ''}.csv"} for i in range(len(frames))]
            for frame, file in zip(frames, settings[name], strict=True):
                frame.to_csv(file["file"], index=False)
        return Data.parse(settings).read(table, required, optional, abilities=Abilities(**abilities or {}))

    return read
