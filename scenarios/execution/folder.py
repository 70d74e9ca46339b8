"""An output folder belongs to one scenario. Its results are replaced all together, or not at all."""

import errno
import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from scenarios.execution.fingerprint import fingerprint
from scenarios.execution.identity import MARKER, Differences, FolderMarker, Identity
from scenarios.execution.software import Software, software
from sim.core.errors import InputError, Option, listing
from sim.core.toml_files import atomically

SAVED = "replications"
EARLIER = "earlier"
STANDARD = ("report.html", "summary.json", "results.csv")
MODEL = "model.toml"
ANOTHER_FOLDER = f"Name another {Option('out')}"


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full or read-only disk, or a file that another program holds, into a message."""
    try:
        yield
    except OSError as error:
        # Windows refuses to write or rename a file that is open, and gives no reason of its own.
        if isinstance(error, PermissionError) and error.filename and os.path.isfile(error.filename):
            raise InputError(
                "it cannot be replaced. It may be open in Excel or another program, or be read-only.",
                "Close it, and run this again. The earlier results are as they were.",
                file=str(folder / Path(error.filename).name),
            ) from None
        remedy = f"{ANOTHER_FOLDER}."
        if error.errno in (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", None)):
            remedy = f"Free some space and run this again, which resumes from what was saved. {remedy}"
        raise InputError(f"Cannot write to {folder} ({error.strerror or error}).", remedy) from None


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty place within `folder`, for files that are not whole yet."""
    # Not mkdtemp: on Windows, files made there would stay unreadable by colleagues after they are moved.
    draft = folder / f".draft-{os.urandom(6).hex()}"
    with writing(folder):
        draft.mkdir(parents=True)
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def files_in(folder: Path) -> list[str]:
    """The files in a folder and in those under it, by their paths from there."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def move_in(draft: Path, folder: Path, stale: Collection[str] = ()) -> None:
    """Move the draft's files into `folder`, and the `stale` ones out. If one cannot move, all move back."""
    new = files_in(draft)
    # Beside the draft, so that the old files outlive it if they cannot be put back.
    old = draft.with_name(f"{draft.name}-old")
    old.mkdir()
    moves = [(folder / name, old / name) for name in (*new, *stale) if (folder / name).is_file()]
    moves += [(draft / name, folder / name) for name in new]
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        shutil.rmtree(old)
        raise
    shutil.rmtree(old, ignore_errors=True)


def refuse_to_replace_inputs(folder: Path, names: Iterable[str], inputs: Collection[Path]) -> None:
    """Refuse to write any of `names` over a file that the scenario reads."""
    for name in names:
        if _is_one_of(folder / name, inputs):
            problem = "it is an input of this run, and a result would take its name."
            raise InputError(problem, f"{ANOTHER_FOLDER}, or rename the file.", file=str(folder / name))


def _is_one_of(path: Path, others: Collection[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@dataclass
class Folder:
    """Nothing is written until there is a result, so a run that bad input stopped leaves no claim."""

    path: Path
    identity: Identity
    overwrite: bool = False
    inputs: Collection[Path] = ()
    """The files that the scenario reads, which are never replaced or removed."""
    made_by: Sequence[Software] = field(default_factory=lambda: [software()], init=False)
    """What ran the replications behind this run's results. A study that carries some over sets it."""
    _tasks: set[Path] = field(default_factory=set, init=False)

    @cached_property
    def _as_found(self) -> FolderMarker:
        return FolderMarker.read(self.path)

    @property
    def differences(self) -> Differences:
        """Between this scenario and the one whose folder it was when the run began."""
        return self.identity.differences(self._as_found)

    @property
    def other_makers(self) -> Sequence[Software]:
        """What made the folder's finished results, unless today's software alone did, or they are to go."""
        found = self._as_found
        if self.overwrite or not found.files or list(found.made_by) == [software()]:
            return []
        return found.made_by

    @property
    def superseded(self) -> Path | None:
        """Where other software's results are kept, if this run has made their replications afresh."""
        if self._tasks and self.other_makers and list(self.made_by) == [software()]:
            return self.path / EARLIER / fingerprint(self.other_makers)[:8]
        return None

    @property
    def _overwrites(self) -> int:
        found = self._as_found
        return found.overwrites + 1 if self.overwrite and found.files else found.overwrites

    def _marker(self, digests: Mapping[str, str]) -> FolderMarker:
        return FolderMarker(
            self.identity.digests,
            self.identity.sources,
            software(),
            self.made_by,
            files=list(digests),
            digests=digests,
            overwrites=self._overwrites,
        )

    def _is_as_written(self, name: str, marker: FolderMarker) -> bool:
        """Whether a run wrote this file, and nobody has edited it since."""
        if name not in marker.files or not (self.path / name).is_file():
            return False
        return name not in marker.digests or marker.digests[name] == _digest(self.path / name)

    def check(self, files: Collection[str] = STANDARD) -> None:
        """Refuse a folder that is another scenario's, or in which `files` would replace the user's own."""
        refuse_to_replace_inputs(self.path, files, self.inputs)
        with writing(self.path):
            there = [name for name in files if (self.path / name).is_file()]
            for name in there:
                (self.path / name).open("ab").close()
            problem = "" if self.overwrite else self._what_would_be_lost(there)
        if problem:
            remedy = f"{ANOTHER_FOLDER}, or add {Option('overwrite', True)} to replace them."
            raise InputError(f"{self.path} holds {problem}.", remedy)

    def _what_would_be_lost(self, files: list[str]) -> str:
        marker = FolderMarker.read(self.path)
        keys = self.identity.differences(marker).edited
        if keys:
            differences = "kind" if "kind" in keys else listing(keys)
            return f"the results of a different scenario (it differs in {differences})"
        foreign = [name for name in files if not self._is_as_written(name, marker)]
        return (
            f"{listing(foreign)}, which this scenario did not write or someone has edited" if foreign else ""
        )

    @property
    def _records(self) -> list[str]:
        """The results that hold a study's replications, which are read again after an upgrade."""
        return [name for name in ("estimates.csv", "failures.csv") if name in self._as_found.files]

    def prepare(self) -> None:
        """Find out before the work, not after it, that its results cannot be written."""
        self.check([*STANDARD, *self._records])
        with drafting(self.path):
            pass

    def task_folder(self, digest: str) -> Path:
        """Where one task's replications are saved."""
        path = self.path / SAVED / f"task-{fingerprint(digest, self.identity.sources, self._overwrites)}"
        self._tasks.add(path)
        return path

    def discard_replications(self, but: Collection[Path] = ()) -> None:
        """Remove the saved replications, except those in some tasks' folders."""
        for saved in (self.path / SAVED).glob("task-*"):
            if saved not in but:
                shutil.rmtree(saved, ignore_errors=True)

    def claim(self) -> None:
        """Mark an unclaimed folder as this scenario's, ahead of saving replications in it."""
        self.check(())
        if not FolderMarker.read(self.path).identity:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                with atomically(self.path / MARKER) as draft:
                    self._marker({}).write(draft)

    @contextmanager
    def replacing_results(self) -> Iterator[Path]:
        """A place to write the results. The folder's old ones go only once all the new ones are whole."""
        with drafting(self.path) as draft:
            yield draft
            digests = {path.name: _digest(path) for path in sorted(draft.iterdir())}
            self.check(digests)
            old = FolderMarker.read(self.path)
            # A stale table would pass for this run's. A fitted model stays, as other scenarios may name it.
            stale = [
                name
                for name in old.files
                if name not in (*digests, MODEL)
                and self._is_as_written(name, old)
                and not _is_one_of(self.path / name, self.inputs)
            ]
            self._keep_superseded(old.files)
            self._marker(digests).write(draft / MARKER)
            move_in(draft, self.path, stale)
        if self.overwrite:
            self.discard_replications(but=self._tasks)

    def _keep_superseded(self, files: Iterable[str]) -> None:
        kept = self.superseded
        if kept is None:
            return
        kept.mkdir(parents=True, exist_ok=True)
        for name in files:
            if (self.path / name).is_file():
                shutil.copy2(self.path / name, kept / name)
