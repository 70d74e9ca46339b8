"""All the user's pieces of work, and the jobs that are running on them. Every tab shows this one state."""

import datetime
import secrets
import shutil
from pathlib import Path

from scenarios.app.jobs import Jobs
from scenarios.app.work import NOTES, Purpose, Work

INCOMING = ".incoming"
MAX_UPLOAD = 2 * 1024**3


class Workspace:
    """`version` rises at every change, so that each page knows when to show it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.version = 0
        self.jobs = Jobs(self.changed)
        self.works: dict[str, Work] = {}
        for notes in sorted(folder.glob(f"*/{NOTES}")):
            try:
                self.works[notes.parent.name] = Work.open(notes.parent)
            except (OSError, ValueError, TypeError):
                print(f"{notes} is damaged, so that work is not listed.")
        # An app that was killed could not do this as it stopped.
        self._clear_uploads()

    def changed(self) -> None:
        self.version += 1

    def start(self, title: str, purpose: Purpose) -> Work:
        """A new piece of work. Its folder's name says when it began."""
        name = f"{datetime.datetime.now():%Y-%m-%d-%H%M%S}-{secrets.token_hex(2)}"
        work = Work(self.folder / name, title, purpose)
        work.folder.mkdir()
        work.save()
        self.works[name] = work
        return work

    def delete(self, work: Work) -> None:
        self.jobs.cancel(work, at_once=True)
        work.delete()
        del self.works[work.name]

    def place_for_upload(self, name: str) -> Path:
        """Where to receive a file, until an action gives it to a piece of work."""
        folder = self.folder / INCOMING / secrets.token_hex(8)
        folder.mkdir(parents=True)
        return folder / name

    def upload(self, ticket: str) -> Path:
        """The file that was received under this ticket."""
        (path,) = (self.folder / INCOMING / Path(ticket).name).iterdir()
        return path

    def _clear_uploads(self) -> None:
        shutil.rmtree(self.folder / INCOMING, ignore_errors=True)
        for work in self.works.values():
            if not work.keep_uploads:
                work.clear_uploads()

    def close(self) -> None:
        self.jobs.close()
        self._clear_uploads()
        (self.folder / "open-truthbed.html").unlink(missing_ok=True)
