import os

import pytest

import scenarios
from sim.core.confinement import confined_to
from sim.models import InputError

WARD = {"kind": "capacity", "arrivals": {"all": {"rate": 1, "to": "ward"}}}


def naming(path):
    """Scenarios that each read `path` in their own way."""
    stay = {"beds": 1, "stay": 1}
    return [
        {"kind": "fit_stays", "data": {"stays": {"file": f"{path}.csv"}}},
        WARD | {"wards": {"ward": stay | {"stay": {"file": f"{path}.toml"}}}},
        WARD | {"wards": {"ward": stay}, "census": {"file": f"{path}.csv"}},
        {"kind": "capacity", "network": {"file": f"{path}.toml"}},
    ]


@pytest.mark.parametrize("way", range(4))
@pytest.mark.parametrize("route", ["absolute", "parent", "link"])
def test_a_confined_scenario_reads_nothing_outside_its_folder(tmp_path, way, route):
    own = tmp_path / "own"
    own.mkdir()
    (tmp_path / "secret.csv").write_text("los,days\n1,1\n")
    (tmp_path / "secret.toml").write_text("hidden = [")
    if route == "link":
        if os.name == "nt":
            pytest.skip("Windows lets few users make links")
        (own / "up").symlink_to(tmp_path)
    place = {"absolute": tmp_path, "parent": own / "..", "link": own / "up"}[route]
    with confined_to(own), pytest.raises(InputError, match="outside the scenario's own folder"):
        scenarios.run(naming(place / "secret")[way], workers=1)
