"""A file that a scenario names."""

from collections.abc import Mapping, Sequence

from scenarios.files.layout import key
from scenarios.files.reading import OpenFile, Reading
from scenarios.files.stack import ColumnType, Rows, Stack
from sim.core.errors import InputError, suggest


class DataFile(Reading):
    """A CSV, TSV, gzip, Parquet or xlsx file, and how to read it."""

    file: str

    def open(
        self,
        names: Sequence[str],
        further: Sequence[str] = (),
        shared: Reading | None = None,
        everything: bool = False,
    ) -> OpenFile:
        """The cells of the columns that we call by these names; with `everything`, of the others too."""
        known = [*names, *further]
        for name in self.columns:
            if key(name) not in map(key, known):
                raise InputError(
                    f"{self.file}: `columns` maps '{name}', which is not read. {suggest(name, known)}"
                )
        return OpenFile(self.file, self, shared or Reading(), names, further, everything)

    def read(
        self,
        required: Mapping[str, ColumnType],
        optional: Mapping[str, ColumnType] | None = None,
        others: ColumnType | None = None,
    ) -> Rows:
        """These columns, by type; with `others`, every further column as that type."""
        types = {**required, **(optional or {})}
        file = self.open(
            list(required), [*types, *(self.columns if others else ())], everything=others is not None
        )
        for name in required:
            file.need(name)
        stack = Stack([file])
        return stack.rows(
            {name: stack.column(name, types.get(name, others or "any")) for name in file.sources}
        )
