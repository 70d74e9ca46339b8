"""Finished batches, kept as Parquet files so that a run can resume."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from scenarios.execution.batch import Batch
from scenarios.execution.folder import Folder, writing
from sim.core.errors import InputError
from sim.core.toml_files import atomically

KEY = b"truthbed"


class Store:
    """One task's batches. `digest` stands for the task, the seed and the software."""

    def __init__(self, folder: Folder, name: str, digest: str) -> None:
        self.folder = folder
        self.name = name
        self.path = folder.task_folder(digest)

    def saved(self) -> Iterator[tuple[range, Path]]:
        """The whole files, in order. One that a power cut left short is passed over, and so is run again."""
        for path in sorted(self.path.glob("[0-9]*.parquet")):
            try:
                yield range(*json.loads(pq.read_metadata(path).metadata[KEY])["numbers"]), path
            except (OSError, ValueError, KeyError, TypeError):
                continue

    def load(self, path: Path) -> Batch:
        """The batch in one of the saved files."""
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                table = file.read(use_threads=False)
        except (OSError, ValueError):
            raise InputError(f"{path} is damaged.", "Delete it, and run the same command.") from None
        details = json.loads(table.schema.metadata[KEY])
        return Batch(
            range(*details["numbers"]), table.to_pandas(use_threads=False), dict(details["failures"])
        )

    def save(self, batch: Batch) -> None:
        """Write a batch whole or not at all. Failures alone are not worth keeping a folder for."""
        if not batch.lasting or len(batch.failures) == len(batch.numbers):
            return
        start, stop = batch.numbers.start, batch.numbers.stop
        details = {"task": self.name, "numbers": [start, stop], "failures": list(batch.failures.items())}
        try:
            table = pa.Table.from_pandas(batch.rows, preserve_index=False, nthreads=1)
        except pa.ArrowException as error:
            raise InputError(
                f"The results of '{self.name}' cannot be saved ({error}).", "Give each column one plain type."
            ) from None
        table = table.replace_schema_metadata(table.schema.metadata | {KEY: json.dumps(details)})
        self.folder.claim()
        with writing(self.folder.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with atomically(self.path / f"{start:08}-{stop - 1:08}.parquet") as draft:
                pq.write_table(table, draft, write_page_checksum=True)
