"""Checks that a network's routes lead somewhere, and finds the wards that they reach."""

from collections.abc import Collection, Iterable, Mapping

from sim.core.errors import InputError, suggest
from sim.core.keys import join_key
from sim.models.wards.care import Care
from sim.models.wards.ward import Ward

A_PLACE = "a ward, `home`, or one of `exits`"


def require(key: str, names: Iterable[str], choices: Collection[str], what: str) -> None:
    """Refuse the first of `names`, given under `key`, that is not among `choices`, which are each `what`."""
    for name in names:
        if name not in choices:
            raise InputError(f"'{name}' is not {what}.", suggest(name, choices), key=key)


def check_care(name: str, wards: Mapping[str, Ward], group: str, places: Collection[str]) -> None:
    """Refuse the care of class `group` in ward `name` if it names a ward, exit or place that is not there."""
    ward = wards[name]
    care = ward.care(group)

    def key(field: str) -> str:
        is_own = group in ward.classes and getattr(ward.classes[group], field)
        return join_key(["wards", name, "classes", group, field] if is_own else ["wards", name, field])

    if care.overflow:
        require(key("overflow"), care.overflow, [other for other in wards if other != name], "another ward")
    if care.patience and care.patience.model:
        raise InputError("it cannot be phase-type.", "Choose another law.", key=key("patience"))
    if not care.stay:
        return
    if care.by_exit() and care.stay.model:
        require(key("next"), care.next or (), care.stay.model.exits, "an exit of the stay")
        if care.stay_before:
            raise InputError("it needs shares in `next`.", "Add them, or remove it.", key=key("stay_before"))
    elif any(isinstance(value, dict) for value in (care.next or {}).values()):
        raise InputError(
            "only a fitted or phase-type stay has exits.", "Give a share for each place.", key=key("next")
        )
    for route in care.routes():
        require(key("next"), route, places, A_PLACE)
    if care.next_after and care.by_exit():
        raise InputError("it needs shares in `next`.", "Add them, or remove it.", key=key("next_after"))
    require(key("next_after"), care.next_after, wards, "a ward")
    for route in care.next_after.values():
        require(key("next_after"), route, places, A_PLACE)
    require(key("stay_before"), care.stay_before, places, A_PLACE)


def check_exits(name: str, care: Care, wards: Collection[str], exits: Collection[str]) -> None:
    """Refuse an exit of a stay in ward `name` that ends the pathway, but is a ward's name in another case."""
    if not (care.by_exit() and care.stay and care.stay.model):
        return
    spellings = {_plain(ward): ward for ward in wards}
    for exit in care.stay.model.exits:
        settled = exit in wards or exit in exits or exit in (care.next or {})
        if not settled and _plain(exit) in spellings:
            ward = spellings[_plain(exit)]
            raise InputError(
                f"the stay's exit '{exit}' would end the pathway, though there is a ward '{ward}'.",
                f'To send these patients there, add `next = {{ "{exit}" = "{ward}" }}`. '
                f'If they do leave, add `exits = ["{exit}"]` at the top of the file.',
                key=join_key(["wards", name, "stay"]),
            )


def _plain(name: str) -> str:
    return "".join(letter for letter in name.casefold() if letter.isalnum())


def onward_routes(wards: Mapping[str, Ward], group: str) -> dict[str, list[str]]:
    """For each ward that has a stay for the class `group`, the places that follow it."""
    cares = {name: ward.care(group) for name, ward in wards.items()}
    return {name: care.destinations() for name, care in cares.items() if care.stay}


def reached(first: Iterable[str], onward: Mapping[str, list[str]]) -> list[str]:
    """The places in `first`, and all that `onward` leads to from them."""
    found = dict.fromkeys(first)
    unexplored = list(found)
    while unexplored:
        for place in onward.get(unexplored.pop(), ()):
            if place not in found:
                found[place] = None
                unexplored.append(place)
    return list(found)


def check_pathway(group: str, first: Iterable[str], wards: Mapping[str, Ward]) -> None:
    """Refuse a class that, from the wards `first`, reaches a ward with no stay for it; or can never leave."""
    onward = onward_routes(wards, group)
    for name in reached(first, onward):
        if name in wards and name not in onward:
            key = join_key(["wards", name, "stay"])
            raise InputError(f"it is missing, and '{group}' patients go there.", "Add it.", key=key)
    trapped = set(onward)
    while leavers := {name for name in trapped if not trapped.issuperset(onward[name])}:
        trapped -= leavers
    if trapped:
        raise InputError(
            f"'{group}' patients can never leave the network.",
            "Send a share to `home` or another exit.",
            key=join_key(["wards", min(trapped), "next"]),
        )
