"""Tests of `data fetch`, against a server on loopback. No test here contacts another host."""

import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import bcbench
from bcbench.cli import data as data_commands
from bcbench.core.errors import BcbenchError
from bcbench.datasets import archives, download
from bcbench.datasets import fetch as fetch_module

RNG = np.random.default_rng(0)
FILES = {
    f"v1/{code}/SOB_{code}-14-{case}-40-001.png": RNG.bytes(100_000) for case, code in enumerate(["B_A", "M_DC"] * 3)
}


def make_zip(files=FILES):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_tar(files=FILES):
    """A `str` in place of a file's bytes makes a symbolic link to that path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type = tarfile.SYMTYPE
                member.linkname = content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class ArchiveServer(HTTPServer):
    """Serves `body` at every path.

    Attributes:
        byte_limits: For each of the next responses, the number of bytes after which the connection closes.
        busy_count: The number of requests still to be answered with status 429.
        start_offsets: The offset in `body` at which each response started.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ArchiveHandler)
        self.body = make_tar()
        self.status = 200
        self.content_type = "application/gzip"
        self.etag = '"1"'
        self.supports_ranges = True
        self.byte_limits = []
        self.busy_count = 0
        self.start_offsets = []
        self.user_agents = []


class ArchiveHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        body = server.body
        server.user_agents.append(self.headers["User-Agent"])
        if server.busy_count:
            server.busy_count -= 1
            self.send_response(429)
            self.send_header("Retry-After", "7")
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        requested_start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        is_same_version = self.headers.get("If-Range", server.etag) == server.etag
        start = requested_start if server.supports_ranges and is_same_version else 0
        server.start_offsets.append(start)
        self.send_response(206 if start else server.status)
        headers = {"Content-Type": server.content_type, "Content-Length": len(body) - start, "ETag": server.etag}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        byte_limit = server.byte_limits.pop(0) if server.byte_limits else None
        self.wfile.write(body[start:][:byte_limit])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = ArchiveServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/a"
    small_dataset = replace(fetch_module.PUBLISHED_DATASETS["breakhis"], url=url, image_count=len(FILES))
    monkeypatch.setattr(fetch_module, "PUBLISHED_DATASETS", {"breakhis": small_dataset})
    monkeypatch.setattr(download, "_RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


def read_all_files(directory):
    files = (file for file in directory.rglob("*") if file.is_file())
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def assert_fetched(tmp_path):
    assert read_all_files(tmp_path / "data") == {f"breakhis/{name}": content for name, content in FILES.items()}


@pytest.mark.parametrize("make_archive", [make_tar, make_zip])
def test_an_archive_is_downloaded_and_extracted(server, tmp_path, capsys, make_archive):
    server.body = make_archive()
    data_commands.fetch_data("BreakHis")
    assert_fetched(tmp_path)
    output = capsys.readouterr().out
    assert "CC BY 4.0" in output and "0.6 MB" in output


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_a_dropped_connection_is_retried(server, tmp_path, supports_ranges):
    server.byte_limits = [200_000, 200_000]
    server.supports_ranges = supports_ranges
    data_commands.fetch_data("breakhis")
    assert_fetched(tmp_path)
    assert (0 < server.start_offsets[1] < server.start_offsets[2]) == supports_ranges


@pytest.mark.parametrize("has_changed", [False, True])
def test_the_next_command_resumes_unless_the_file_has_changed(server, tmp_path, has_changed):
    server.byte_limits = [200_000, 0, 0, 0]
    with pytest.raises(BcbenchError, match="same command to resume"):
        data_commands.fetch_data("breakhis")
    assert not (tmp_path / "data" / "breakhis").exists()
    if has_changed:
        server.body = make_zip()
        server.etag = '"2"'
    data_commands.fetch_data("breakhis")
    assert_fetched(tmp_path)
    assert (server.start_offsets[-1] == 0) == has_changed


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({"body": b"<html>Sign in</html>", "content_type": "text/html"}, "a web page"),
        ({"body": b"<!DOCTYPE html><html>Quota exceeded</html>"}, "a web page"),
        ({"body": b"gone", "status": 404}, "error 404"),
        ({"body": make_tar()[:300_000]}, "corrupt or truncated"),
        ({"body": make_zip()[:300_000]}, "corrupt or truncated"),
        ({"body": make_tar()[:-8] + bytes(8)}, "corrupt or truncated"),
    ],
    ids=["page", "page sent as an archive", "404", "truncated tar", "truncated zip", "wrong checksum"],
)
def test_an_invalid_response_leaves_no_files(server, tmp_path, response, message):
    vars(server).update(response)
    with pytest.raises(BcbenchError, match=message):
        data_commands.fetch_data("breakhis")
    assert not read_all_files(tmp_path)


@pytest.mark.parametrize("make_archive", [make_tar, make_zip])
@pytest.mark.parametrize("name", ["../out.png", "v1/../../../out.png", "..\\out.png", "{}/out.png", "C:out.png"])
def test_a_path_outside_the_output_directory_is_rejected(server, tmp_path, make_archive, name):
    server.body = make_archive(FILES | {name.format(tmp_path): b"x"})
    with pytest.raises(BcbenchError, match="outside the output directory"):
        data_commands.fetch_data("breakhis")
    assert not read_all_files(tmp_path)


def test_a_busy_server_is_retried_after_its_delay_with_our_user_agent(server, tmp_path, monkeypatch):
    delays = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", delays.append)
    url = f"http://127.0.0.1:{server.server_port}/a"
    server.busy_count = 2
    download.download_file(url, tmp_path / "a", lambda done, total: None)
    assert (tmp_path / "a").read_bytes() == server.body and delays == [7, 7]
    assert set(server.user_agents) == {f"bcbench/{bcbench.__version__}"}
    server.busy_count = 100
    with pytest.raises(BcbenchError, match="error 429"):
        download.download_file(url, tmp_path / "b", lambda done, total: None)


def test_a_link_outside_the_output_directory_is_rejected(server, tmp_path):
    server.body = make_tar({"up": str(tmp_path), "up/out.png": b"x"})
    with pytest.raises(BcbenchError, match="is a link"):
        data_commands.fetch_data("breakhis")
    assert not read_all_files(tmp_path)


def test_an_archive_over_the_size_limit_is_rejected(server, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 300_000)
    with pytest.raises(BcbenchError, match="unpacks to over"):
        data_commands.fetch_data("breakhis")


@pytest.mark.parametrize(
    ("files", "message"),
    [(dict(list(FILES.items())[1:]), "holds 5 images, and breakhis has 6"), ({"a.png": b"x"}, "not the breakhis")],
)
def test_layout_and_counts_are_verified(server, tmp_path, files, message):
    archive = tmp_path / "local.zip"
    archive.write_bytes(make_zip(files))
    with pytest.raises(BcbenchError, match=message):
        data_commands.fetch_data("breakhis", archive=archive)
    assert list(read_all_files(tmp_path)) == ["local.zip"]


def test_a_local_archive_and_an_existing_directory_are_not_modified(server, tmp_path):
    archive = tmp_path / "local.zip"
    archive.write_bytes(make_zip())
    data_commands.fetch_data("breakhis", archive=archive)
    with pytest.raises(BcbenchError, match="exists already"):
        data_commands.fetch_data("breakhis")
    assert_fetched(tmp_path)
    assert archive.exists() and not server.start_offsets
