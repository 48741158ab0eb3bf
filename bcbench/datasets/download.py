"""Resumable HTTP downloads."""

import json
import time
from collections.abc import Callable
from http import HTTPStatus
from importlib.metadata import version as get_package_version
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from bcbench.core.errors import BcbenchError

ProgressCallback = Callable[[int, int | None], None]
"""Receives the number of bytes downloaded, and the total number or None if that is unknown."""

_RETRY_DELAYS_SECONDS = (1, 3, 10)
"""The delay before each retry. The sequence restarts after an attempt that reaches a new maximum file size."""
_TIMEOUT_SECONDS = 60
_MAX_BUSY_RETRIES = 5
_MAX_RETRY_AFTER_SECONDS = 600


def download_file(url: str, file: Path, on_progress: ProgressCallback) -> None:
    """Download `url` to `file`. If `file` holds the start of the same download, resume after it."""
    max_size = _get_file_size(file)
    delays = iter(_RETRY_DELAYS_SECONDS)
    while True:
        try:
            return _resume_download(url, file, on_progress)
        except (requests.ConnectionError, requests.Timeout, HTTPError) as error:
            size = _get_file_size(file)
            if size > max_size:
                max_size = size
                delays = iter(_RETRY_DELAYS_SECONDS)
            delay = next(delays, None)
            if delay is None:
                raise BcbenchError(
                    f"{url}: the connection failed after {size:,} bytes ({type(error).__name__}). Run the same "
                    "command to resume, or download the file yourself and give it with --archive."
                ) from error
            time.sleep(delay)
        except requests.RequestException as error:
            raise BcbenchError(f"{url}: {error}. Check the URL.") from error


def discard_download(file: Path) -> None:
    file.unlink(missing_ok=True)
    _get_metadata_path(file).unlink(missing_ok=True)


def _get_metadata_path(file: Path) -> Path:
    """Return the JSON file that records the URL, total size and version of the partial download in `file`."""
    return file.with_name(f"{file.name}.json")


def _get_file_size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _read_resume_state(url: str, file: Path) -> tuple[int, int | None, str]:
    """Return the number of bytes of `url` that are in `file`, the total number, and the version for `If-Range`."""
    try:
        recorded_url, total_bytes, version = json.loads(_get_metadata_path(file).read_text(encoding="utf-8"))
    except OSError, ValueError:
        return 0, None, ""
    if recorded_url != url or not total_bytes:
        return 0, None, ""
    return _get_file_size(file), total_bytes, version


def _open_session() -> requests.Session:
    """Return a session that waits and retries when a busy server sends `Retry-After`."""
    # `download_file` retries a failed connection itself, from the last byte.
    retry = Retry(
        _MAX_BUSY_RETRIES,
        connect=0,
        read=False,
        other=0,
        raise_on_status=False,
        retry_after_max=_MAX_RETRY_AFTER_SECONDS,
    )
    session = requests.Session()
    for prefix in ("http://", "https://"):
        session.mount(prefix, HTTPAdapter(max_retries=retry))
    return session


def _resume_download(url: str, file: Path, on_progress: ProgressCallback) -> None:
    downloaded_bytes, total_bytes, version = _read_resume_state(url, file)
    if downloaded_bytes and downloaded_bytes == total_bytes:
        return
    # Zenodo has rejected the default User-Agent of `requests`.
    headers = {"Accept-Encoding": "identity", "User-Agent": f"bcbench/{get_package_version('bcbench')}"}
    if downloaded_bytes:
        headers["Range"] = f"bytes={downloaded_bytes}-"
        if version:
            headers["If-Range"] = version
    with (
        _open_session() as session,
        session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response,
    ):
        expected_range = f"bytes {downloaded_bytes}-{(total_bytes or 0) - 1}/{total_bytes}"
        is_range_response = response.status_code in (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.RANGE_NOT_SATISFIABLE)
        if downloaded_bytes and is_range_response and response.headers.get("Content-Range") != expected_range:
            discard_download(file)  # the server's file has changed
            return _resume_download(url, file, on_progress)
        _validate_response(url, response)
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            downloaded_bytes = 0
            total_bytes = _restart_download(url, file, response)
        with file.open("ab") as output:
            on_progress(downloaded_bytes, total_bytes)
            for chunk in response.raw.stream(2**16, decode_content=False):
                downloaded_bytes += output.write(chunk)
                on_progress(downloaded_bytes, total_bytes)
    if total_bytes is not None and downloaded_bytes < total_bytes:
        raise requests.ConnectionError


def _validate_response(url: str, response: requests.Response) -> None:
    if not response.ok or "html" in response.headers.get("Content-Type", "").lower():
        description = "a web page, not an archive" if response.ok else f"error {response.status_code}"
        raise BcbenchError(
            f"{url}: the server responded with {description}. Try again later, or download the file in a browser and "
            "give it with --archive."
        )


def _restart_download(url: str, file: Path, response: requests.Response) -> int | None:
    """Delete any partial download and record the metadata of `response`. Return its size in bytes, if known."""
    content_length = response.headers.get("Content-Length", "")
    total_bytes = int(content_length) if content_length.isdecimal() else None
    etag = response.headers.get("ETag", "")
    # `If-Range` does not accept a weak ETag, which starts with `W/`.
    version = etag if etag.startswith('"') else response.headers.get("Last-Modified", "")
    discard_download(file)
    _get_metadata_path(file).write_text(json.dumps([url, total_bytes, version]), encoding="utf-8")
    return total_bytes
