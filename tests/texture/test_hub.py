"""Downloads by the real hub client, from a mock of the hub on loopback."""

import hashlib
import threading
import time
from concurrent.futures import CancelledError
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import napari_aggregen as ag
from napari_aggregen.texture.hub import find_cached_weights

IMAGE = np.random.default_rng(0).random((16, 16))
FILE_PATH = "/timm/vgg16.tv_in1k/resolve/main/model.safetensors"


class HubHandler(BaseHTTPRequestHandler):
    """Offers one file over Xet, as the hub does, and serves it over HTTP only."""

    def do_HEAD(self):
        server = self.server
        server.paths.append(self.path)
        if self.path != FILE_PATH:
            self.send_error(403)
            return False
        digest = hashlib.sha256(server.content).hexdigest()
        self.send_response(200)
        self.send_header("Content-Length", len(server.content))
        self.send_header("ETag", f'"{digest}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("X-Xet-Hash", digest)
        self.send_header("X-Xet-Refresh-Route", f"{server.url}/xet-token")
        self.end_headers()
        return True

    def do_GET(self):
        if self.do_HEAD():
            self.server.send_body(self.wfile)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(texture_options, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.url, server.paths = f"http://127.0.0.1:{server.server_port}", []
    server.content = texture_options["backbone"].read_bytes()
    server.send_body = lambda stream: stream.write(server.content)
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 10,
        "HF_HUB_DISABLE_XET": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "DOWNLOAD_CHUNK_SIZE": 2**16,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def test_weights_are_downloaded_once_with_their_size_announced(hub, texture_options, capsys):
    expected = ag.stylize(IMAGE, IMAGE, **texture_options)
    for _ in range(2):
        np.testing.assert_array_equal(ag.stylize(IMAGE, IMAGE, iterations=3), expected)
    assert capsys.readouterr().err.count("Downloading VGG16 (553 MB)") == 1
    assert hub.paths == [FILE_PATH] * 2
    assert not constants.HF_HUB_DISABLE_XET


def test_stalled_download_is_cancelled_and_stops(hub):
    hub.content, resume = bytes(4_000_000), threading.Event()

    def send_half(stream):
        stream.write(hub.content[:2_100_000])
        resume.wait(60)
        stream.write(hub.content[2_100_000:2_200_000])

    def cancel(done, total):
        if (done, total) == (2, 553):
            raise CancelledError

    hub.send_body = send_half
    with pytest.raises(CancelledError):
        ag.stylize(IMAGE, IMAGE, progress=cancel)
    (download,) = (each for each in threading.enumerate() if each.name == "aggregen download")
    resume.set()
    download.join()
    assert isinstance(download.result.exception(), CancelledError)
    assert find_cached_weights("vgg16") is None


def test_broken_connection_error_has_size_and_remedy(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    hub.send_body = lambda stream: stream.write(hub.content[:100])
    with pytest.raises(OSError, match=r"VGG16 \(553 MB\).*Go online, or copy") as raised:
        ag.stylize(IMAGE, IMAGE, progress=False)
    assert type(raised.value.__cause__).__name__ == "RemoteProtocolError"
    assert not list(Path("cache").rglob("*.safetensors"))
