"""Download a file from the first source whose content has the catalog's sha256."""

import json
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pooch
import requests
import tenacity

from stride_bench.runner.hashing import hash_file
from stride_bench.runner.job import Job

MANUAL_DIRECTORY = Path("data")


class Source(NamedTuple):
    """The record stores `label`, because a mirror's `location` might name a user or a host."""

    label: str
    location: str
    archive_sha256: str | None = None


class ChecksumError(Exception):
    """A source responded with content that does not have the expected sha256."""


# Other kinds of OSError, such as a full disk, would fail with every source.
_SOURCE_ERRORS = (
    requests.RequestException,
    ChecksumError,
    FileNotFoundError,
    NotADirectoryError,
    PermissionError,
)


def run(job: Job) -> None:
    name, expected = job.settings["file"], job.settings["sha256"]
    # The source does not change the content, so these options are not among the job's settings.
    options = json.loads(os.environ["STRIDE_DOWNLOAD"])
    failures = []
    for source in _list_sources(name, options):
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            stop=tenacity.stop_after_attempt(options["attempts"]),
            wait=tenacity.wait_exponential(multiplier=options["backoff_seconds"], max=60),
            before_sleep=_log_retry,
            reraise=True,
        )
        try:
            retrying(_fetch_file, source, job.output("file"), expected, options["timeout_seconds"])
        except _SOURCE_ERRORS as error:
            failures.append(f"  {source.location}: {error}\n")
        else:
            job.notes.update(source=source.label, urls=options["urls"])
            return
    sys.exit(
        f"Could not get {name} for {options['needed_by']}.\n"
        + ("".join(failures) or "  No source to try: set `mirror`.\n")
        + f"Put a copy with the sha256 {expected} at {MANUAL_DIRECTORY / name} and run again."
    )


def _list_sources(name: str, options: dict[str, Any]) -> Iterator[Source]:
    if (MANUAL_DIRECTORY / name).exists():
        yield Source(str(MANUAL_DIRECTORY / name), str(MANUAL_DIRECTORY / name))
    if mirror := options["mirror"]:
        yield Source("mirror", f"{mirror.rstrip('/')}/{name}")
    if options["publishers"]:
        yield from (Source(url, url) for url in options["urls"])
        if archive := options.get("archive"):
            yield Source(archive["url"], archive["url"], archive["sha256"])


def _fetch_file(source: Source, path: Path, expected: str, timeout: float) -> None:
    if source.location.startswith(("http://", "https://")):
        print(f"Downloading {source.location}", file=sys.stderr)
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=timeout, chunk_size=1 << 16)
        downloader(source.location, str(path), None)
    else:
        shutil.copyfile(Path(source.location.removeprefix("file://")).expanduser(), path)
    if source.archive_sha256:
        _verify_checksum(path, source.archive_sha256)
        with zipfile.ZipFile(path.rename(path.with_name("archive.zip"))) as archive:
            archive.extract(path.name, path.parent)
    _verify_checksum(path, expected)


def _verify_checksum(path: Path, expected: str) -> None:
    if (size := path.stat().st_size) == 0:
        raise ChecksumError("the response was empty")
    if (actual := hash_file(path)) != expected:
        raise ChecksumError(f"checksum mismatch ({size:,} bytes with the sha256 {actual})")


def _is_transient(error: BaseException) -> bool:
    """Whether a retry can succeed. It cannot after most 4xx statuses or a checksum mismatch."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code >= 500 or error.response.status_code in (408, 429)
    return isinstance(error, requests.RequestException)


def _log_retry(state: tenacity.RetryCallState) -> None:
    error = state.outcome.exception() if state.outcome else None
    print(f"{error}; trying again in {state.upcoming_sleep:g} s", file=sys.stderr)
