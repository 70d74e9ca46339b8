import http.client
import socket
from urllib.parse import urlsplit

import pytest

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}


def status(app, path, headers=(), method="GET", body=None):
    """The app's answer to one request, which always goes to its own loopback port."""
    connection = http.client.HTTPConnection("127.0.0.1", app.port, timeout=120)
    connection.request(
        method, path.replace("TOKEN", urlsplit(app.address).path.strip("/")), body, dict(headers)
    )
    answer = connection.getresponse().status
    connection.close()
    return answer


@pytest.mark.parametrize(
    ("page", "headers", "success"), [("", {}, 200), ("static/app.js", {}, 200), ("websocket/", UPGRADE, 101)]
)
def test_only_the_users_own_page_is_answered(app, page, headers, success):
    assert status(app, f"/TOKEN/{page}", headers | {"Origin": f"http://127.0.0.1:{app.port}"}) == success
    assert status(app, f"/{page}", headers) == 403
    assert status(app, f"/TOKENx/{page}", headers) == 403
    for origin in ("http://elsewhere.invalid", "http://127.0.0.1:1", "null"):
        assert status(app, f"/TOKEN/{page}", headers | {"Origin": origin}) == 403
    assert status(app, f"/TOKEN/{page}", headers | {"Host": f"elsewhere.invalid:{app.port}"}) == 403


def test_it_listens_on_loopback_alone(app):
    assert status(app, "/TOKEN/") == 200
    # A server on every interface would answer at this second loopback address too.
    with pytest.raises((ConnectionError, TimeoutError)):
        socket.create_connection(("127.0.0.2", app.port), timeout=5)


def test_uploads_have_a_limit_and_stay_in_the_apps_folder(app):
    assert status(app, "/TOKEN/upload?name=a.csv", {"Content-Length": str(3 * 1024**3)}, "PUT") == 413
    assert status(app, "/TOKEN/upload?name=../../../escaped.csv", method="PUT", body=b"los\n1\n") == 200
    (saved,) = app.folder.parent.rglob("*escaped.csv")
    assert saved.parents[1] == app.folder / ".incoming"
    assert status(app, "/TOKEN/files/../../.lock") == 404

    # An app that is killed cannot clear them, so the next one does.
    app.stop(killed=True)
    app.start()
    assert not saved.exists()
