import base64
import http.server
from pathlib import Path

import pytest
from huggingface_hub import constants

from stylegan.errors import InputError
from stylegan.io.download import public_url, use_download
from tests.interop.samples import serving


def downloaded(address):
    return use_download(address, Path.read_bytes, check=lambda _: None)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://name:secret@host/a.pkl", "http://host/a.pkl"),
        ("https://secret@host:8000/a.pkl?signature=secret", "https://host:8000/a.pkl"),
        ("https://me@mail.invalid:se@cret@host/a.pkl", "https://host/a.pkl"),
        ("https://name:se/cr?et@host/a.pkl", "https://host/a.pkl"),
        ("https://host:8000/nets/a@2x.pkl", "https://host:8000/nets/a@2x.pkl"),
        ("http://[::1]:8000/a@2x.pkl", "http://[::1]:8000/a@2x.pkl"),
        ("hf://owner/repo@v1", "hf://owner/repo@v1"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert public_url(url) == shown


class Private(http.server.BaseHTTPRequestHandler):
    """`/file` needs a login, and redirects to `/content`."""

    def do_GET(self):
        login = self.headers.get("Authorization")
        self.server.logins.append(login)
        is_right = login == f"Basic {base64.b64encode(b'name:p@ss word').decode()}"
        self.send_response(200 if self.path == "/content" else 302 if is_right else 401)
        self.send_header("Location", "/content")
        self.send_header("Content-Length", "7")
        self.end_headers()
        self.wfile.write(b"weights")

    def log_message(self, *_):
        pass


def test_a_password_in_a_url_goes_to_that_server_and_into_no_message(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("STYLEGAN_CACHE", str(tmp_path))
    with serving(Private) as server:
        server.logins = []
        assert downloaded(server.url.replace("//", "//name:p%40ss%20word@") + "/file") == b"weights"
        assert server.logins[1:] == [None]
        with pytest.raises(InputError, match=f"^Cannot download {server.url}/file: the server answered 401"):
            downloaded(server.url.replace("//", "//name:wrong@") + "/file")


def test_offline_a_repository_gives_its_cached_network_or_is_refused_at_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("It went online."))
    repository, commit = tmp_path / "models--owner--repo", "1" * 40
    for name, text in {"refs/main": commit, f"snapshots/{commit}/nets/g.safetensors": "weights"}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    assert downloaded("hf://owner/repo") == b"weights"
    for address in ("hf://owner/other", "hf://owner/repo@v2", "hf://owner/repo/other.pkl"):
        with pytest.raises(InputError, match="HF_HUB_OFFLINE is set, and no copy is cached"):
            downloaded(address)
    assert "Trying again" not in caplog.text
