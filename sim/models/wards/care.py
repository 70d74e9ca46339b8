"""What happens to one class of patients in one ward: the stay, the wait for it, and what follows."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from sim.core.errors import InputError
from sim.core.spec import Probability, Shares, Spec, normalise
from sim.models.stays.durations import Duration

HOME = "home"


def _one_name_as_shares(data: Any) -> Any:
    return {data: 1} if isinstance(data, str) else data


def _one_name_as_list(data: Any) -> Any:
    return [data] if isinstance(data, str) else data


def _shares_or_routes_by_exit(routes: dict[str, Any]) -> dict[str, Any]:
    nested = [isinstance(value, dict) for value in routes.values()]
    if not any(nested):
        return normalise(routes)
    if not all(nested):
        raise InputError(
            "it mixes shares with routes.",
            "Give either a share for each destination, or destinations for each exit of the stay.",
        )
    return routes


Route = Annotated[Shares, BeforeValidator(_one_name_as_shares)]
Next = Annotated[
    dict[str, Probability | Route],
    BeforeValidator(_one_name_as_shares),
    AfterValidator(_shares_or_routes_by_exit),
]
Names = Annotated[tuple[str, ...], BeforeValidator(_one_name_as_list)]


class Care(Spec):
    """What happens to patients in a ward. A class's own keys replace the ward's."""

    stay: Duration | None = None
    """The length of stay, in days. A ward that only takes overflow needs none."""
    stay_before: dict[str, Duration] = Field(default_factory=dict)
    """A length of stay of its own, in days, for those bound for a destination."""
    next: Next | None = None
    """Where patients go afterwards: a ward or exit, or the share to each. By default, home."""
    next_after: dict[str, Route] = Field(default_factory=dict)
    """A `next` of its own for those who came from a ward: `{ surgery = { surgery = 0.9, home = 0.1 } }`."""
    when_full: Literal["wait", "turn_away"] | None = None
    """What happens to a patient for whom no bed is free. By default they wait."""
    overflow: Names | None = None
    """Wards whose free beds are tried, in order, before `when_full` applies."""
    patience: Duration | None = None
    """The days after which a waiting patient gives up. By default, never."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """`when_full = "overflow"` leaves nobody waiting."""
        if not (isinstance(data, dict) and data.get("when_full") == "overflow"):
            return data
        if not data.get("overflow"):
            raise InputError("no ward takes the overflow.", "Name one in `overflow`.")
        return data | {"when_full": "turn_away"}

    def by_exit(self) -> bool:
        """Whether the exit of a model with exits decides where a patient goes."""
        if not (self.stay and self.stay.model):
            return False
        return all(isinstance(value, dict) for value in (self.next or {}).values())

    def routes(self) -> list[dict[str, float]]:
        """The share to each destination: one set, or one for each exit of the stay."""
        given: dict[str, Any] = self.next or {}
        if self.by_exit() and self.stay and self.stay.model:
            return [given.get(exit, {exit: 1.0}) for exit in self.stay.model.exits]
        return [given or {HOME: 1.0}]

    def destinations(self) -> list[str]:
        """Every place that some patients go to next."""
        routes = [*self.routes(), *self.next_after.values()]
        return list(dict.fromkeys(to for route in routes for to, share in route.items() if share))

    def stays(self) -> list[Duration]:
        """Every law that a stay may follow."""
        return [stay for stay in (self.stay, *self.stay_before.values()) if stay]
