"""From a file of any format that we read to its cells."""

import codecs
from pathlib import Path

import pyarrow as pa

from scenarios.files.delimited import read_delimited
from scenarios.files.sheet import Sheet, Sought
from sim.core.confinement import check_confinement
from sim.core.errors import InputError, Option

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")


def read_sheet(path: Path, sought: Sought, encoding: str, sheet: str | None) -> Sheet:
    """The `sought` columns of a file, whose extension gives its format. A folder holds Parquet parts."""
    check_confinement(path)
    if not path.exists():
        raise InputError("there is no such file.", "Check the path.", file=str(path))
    try:
        # Each format's library is imported only when it is needed.
        if path.is_dir() or path.suffix.lower() in PARQUET:
            from scenarios.files.parquet import read_parquet

            return read_parquet(path, sought)
        if path.suffix.lower() in WORKBOOKS:
            from scenarios.files.workbook import read_workbook

            return read_workbook(path, sheet, sought)
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        return read_delimited(path, "utf-8-sig" if is_utf8 else encoding, sought)
    except UnicodeError:
        raise InputError(
            f"this is not {encoding} text.",
            f"Name its encoding, such as {Option('encoding', 'cp1252')} or {Option('encoding', 'utf-16')}. "
            "A file that is not text must end in .xlsx, .parquet or .gz.",
            file=str(path),
        ) from None
    except (OSError, pa.ArrowException) as error:
        cause = 'a quote (") is never closed' if "straddl" in str(error) else str(error).splitlines()[0]
        remedy = "A folder may hold only Parquet parts." if path.is_dir() else "Check it, or save it again."
        raise InputError(f"cannot be read ({cause}).", remedy, file=str(path)) from None
