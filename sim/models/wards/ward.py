"""A ward, which has beds and cares for patients, and a pool of beds that wards share."""

from typing import Self

from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Positive
from sim.models.wards.beds import BedCount, Beds, bed_number
from sim.models.wards.care import Care, Names
from sim.models.wards.discharges import DischargeTimes


class Pool(Beds):
    """Beds that several wards share, each using them when its own are full."""

    wards: Names = Field(min_length=1)
    """The wards that share these beds."""


class Ward(Care, Beds):
    """Beds, the queue for them, and the care that patients get there."""

    ring_fenced: dict[str, BedCount] = Field(default_factory=dict)
    """How many of the beds are kept for a class: `{ stroke = 4 }`."""
    queue_limit: int | None = Field(None, ge=0)
    """The most patients who may wait without a bed. By default there is no limit."""
    wait_in_bed: bool = True
    """Whether a patient waiting to transfer here keeps the present bed."""
    move_back: bool = False
    """Whether its patients in overflow beds move back as soon as it has a bed that nobody is waiting for."""
    stay_scale: Positive = 1
    """Multiplies every stay: 0.9 makes them 10% shorter."""
    stay_monthly: tuple[Positive, ...] | None = Field(None, min_length=12, max_length=12)
    """How long the stays that begin in each month are, from January, relative to the others."""
    discharges: tuple[DischargeTimes, ...] = ()
    """The days and hours at which patients leave. The first entry that is for their destination applies."""
    classes: dict[str, Care] = Field(default_factory=dict)
    """A class's own stay, route, patience or overflow in this ward."""

    @model_validator(mode="after")
    def _enough_to_ring_fence(self) -> Self:
        if sum(self.ring_fenced.values()) > bed_number(self.beds):
            raise InputError(
                f"it keeps more beds than the ward's {self.beds}.", "Lower it.", key="ring_fenced"
            )
        return self

    def care(self, group: str) -> Care:
        """The keys that hold for the class `group`."""
        if group not in self.classes:
            return self
        own = self.classes[group]
        unset = [
            key for key, value in vars(own).items() if value is None or (type(value) is dict and not value)
        ]
        inherited = {key: getattr(self, key) for key in unset}
        # The ward's exceptions to its stay and to its route go with that stay and that route.
        if own.stay:
            inherited.pop("stay_before", None)
        if own.next:
            inherited.pop("next_after", None)
        return own.model_copy(update=inherited)
