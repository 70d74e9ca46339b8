"""What else our columns are called in people's files."""

_UNITS = ("days", "nights", "h", "hours", "hrs", "minutes", "mins", "weeks", "months", "years")


def _with_units(*names: str) -> tuple[str, ...]:
    forms = ("{} {}", "{} ({})", "{} in {}")
    return tuple(form.format(name, unit) for unit in _UNITS for name in names for form in forms)


ALIASES = {
    "admission": ("admission date", "date of admission", "admit date", "admitted", "date in", "ward start"),
    "birth": ("birth date", "date of birth", "dob", "birth datetime"),
    "censored": ("still in", "still in hospital", "unfinished"),
    "class": ("admission method", "admission type", "patient class", "type"),
    "death": ("death date", "date of death", "dod"),
    "destination": ("discharge destination",),
    "discharge": ("discharge date", "date of discharge", "discharged", "date out", "ward end"),
    "episode": ("episode number", "episode no", "episode order", "epiorder"),
    "id": (
        *("patient id", "person id", "patient", "subject id", "member id"),
        *("mrn", "nhs number", "hospital number", "patient number"),
    ),
    "los": ("length of stay", *_with_units("los", "length of stay")),
    "ready": ("discharge ready", "discharge ready date", "ready date", "medically fit date"),
    "sex": ("gender",),
    "spell": ("spell id", "spell number", "admission id", "hadm id", "stay id", "encounter id"),
    "time": ("date", *_with_units("time")),
    "ward": ("ward name", "ward code", "unit"),
}
"""By the `key` of our name. Of those that a file has, the first is read."""

DEAD = ("dead", "died", "deceased")
ALIVE = ("alive", "censored")
