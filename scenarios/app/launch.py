"""Starts the app on this machine's loopback address, and clears the uploaded rows when it stops."""

import contextlib
import secrets
import signal
import socket
import webbrowser
from pathlib import Path

import filelock
import uvicorn

from scenarios.app.guard import HOST
from scenarios.app.server import web_app
from scenarios.app.workspace import Workspace
from sim.core.errors import InputError, Option

OWNER_ONLY = 0o700


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError):
        raise InputError(f"Port {port} cannot be used.", f"Give another {Option('port')}, or none.") from None


def _lock(folder: Path) -> filelock.BaseFileLock:
    """One app to a folder, since each clears the uploads there as it starts and stops."""
    try:
        folder.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock")
        lock.acquire(timeout=0)
    except filelock.Timeout:
        remedy = f"Use the page that it opened, stop it, or give another {Option('folder')}."
        raise InputError(f"The app is already running on {folder}.", remedy) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}).", f"Give another {Option('folder')}."
        ) from None
    return lock


def _open_browser(address: str, folder: Path) -> None:
    # By way of a private file, since other users can read a program's arguments.
    page = folder / "open-truthbed.html"
    page.touch(0o600)
    page.write_text(f'<meta http-equiv="refresh" content="0; url={address}">', "utf-8")
    webbrowser.open(page.as_uri())


def serve(folder: Path | None = None, port: int = 0, no_browser: bool = False) -> None:
    """Run the app until it is stopped.

    folder: where the work is kept. By default, truthbed-work in the user's home folder.
    port: the port to listen on. By default, any that is free.
    no_browser: whether to leave it to the user to open the address.
    """
    folder = (folder or Path.home() / "truthbed-work").resolve()
    lock = _lock(folder)
    listener = _listen(port)
    port = listener.getsockname()[1]
    token = secrets.token_urlsafe(24)
    address = f"http://{HOST}:{port}/{token}/"
    workspace = Workspace(folder)
    app = web_app(workspace, token, port)
    # On loopback, compressing a screen takes longer than sending it.
    config = uvicorn.Config(
        app, log_level="warning", timeout_graceful_shutdown=1, ws_per_message_deflate=False
    )
    server = uvicorn.Server(config)
    # The server stops in good order on these, and then raises them again. A closed terminal counts too.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), server.handle_exit)
    print(f"Truthbed is at {address}\nYour work is kept in {folder}. Press Ctrl-C to stop.", flush=True)
    try:
        if not no_browser:
            _open_browser(address, folder)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
    finally:
        workspace.close()
        lock.release()
