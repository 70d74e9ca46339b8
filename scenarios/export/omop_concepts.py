"""The concepts that an OMOP export uses: a few standard ones, and its own invented codes."""

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sim.core.spec import Array

NO_MATCH = 0
GENDERS = {"M": 8507, "F": 8532}
INPATIENT, OUTPATIENT, EMERGENCY = 9201, 9202, 9203
CLAIM, ENROLMENT, HEALTH_RECORD, STILL_PATIENT = 32810, 32813, 32817, 32220
FIRST_LOCAL = 2_000_000_001
"""The standard leaves ids over two billion to each site."""
INVENTED, STAND_IN = "Truthbed invented", "Truthbed stand-in"
_STANDARD = {
    NO_MATCH: ("No matching concept", "Metadata"),
    GENDERS["M"]: ("MALE", "Gender"),
    GENDERS["F"]: ("FEMALE", "Gender"),
    INPATIENT: ("Inpatient Visit", "Visit"),
    OUTPATIENT: ("Outpatient Visit", "Visit"),
    EMERGENCY: ("Emergency Room Visit", "Visit"),
    CLAIM: ("Claim", "Type Concept"),
    ENROLMENT: ("Claim enrollment record", "Type Concept"),
    HEALTH_RECORD: ("EHR", "Type Concept"),
    STILL_PATIENT: ("Still patient", "Type Concept"),
}
_VOCABULARIES = {
    INVENTED: "Codes that were invented for a simulation",
    STAND_IN: "Stand-ins for standard concepts, until the real vocabularies are loaded",
}
_CLASS = "Undefined"
_VISIT_WORDS = {"inpatient": INPATIENT, "hospital": INPATIENT, "admission": INPATIENT, "emergency": EMERGENCY}


def visit_concept(kind: str) -> int:
    """Assumed: a claim is an outpatient's, unless a word in its kind says otherwise."""
    return next((concept for word, concept in _VISIT_WORDS.items() if word in kind.lower()), OUTPATIENT)


class LocalConcepts:
    """Numbers each invented code as it is first used."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str], int] = {}

    def id(self, domain: str, name: str) -> int:
        """The concept of one code."""
        return self._ids.setdefault((domain, name), FIRST_LOCAL + len(self._ids))

    def ids(self, domain: str, labels: pd.Series) -> Array:
        """The concept of each label, or `NO_MATCH` for an empty one."""
        positions, levels = pd.factorize(labels)
        concepts = [self.id(domain, str(level)) for level in levels.tolist()]
        return np.asarray(np.take([*concepts, NO_MATCH], positions))

    def tables(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The vocabulary tables, with just the rows that the export's foreign keys need."""
        rows = [(id, name, domain, STAND_IN) for id, (name, domain) in _STANDARD.items()]
        rows += [(id, f"Invented: {name}", domain, INVENTED) for (domain, name), id in self._ids.items()]
        concepts = pd.DataFrame(rows, columns=["concept_id", "concept_name", "domain_id", "vocabulary_id"])
        fixed = {"valid_start_date": datetime.date(1970, 1, 1), "valid_end_date": datetime.date(2099, 12, 31)}
        yield (
            "concept",
            {**concepts, **fixed, "concept_class_id": _CLASS, "concept_code": concepts["concept_id"]},
        )
        domains = concepts["domain_id"].drop_duplicates()
        yield "domain", {"domain_id": domains, "domain_name": domains, "domain_concept_id": NO_MATCH}
        names = {"vocabulary_id": pd.Series(list(_VOCABULARIES)), "vocabulary_name": pd.Series(_VOCABULARIES)}
        yield "vocabulary", {**names, "vocabulary_concept_id": NO_MATCH}
        classes = {"concept_class_id": pd.Series([_CLASS]), "concept_class_name": _CLASS}
        yield "concept_class", {**classes, "concept_class_concept_id": NO_MATCH}
