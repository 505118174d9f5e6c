import hashlib
import io
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stride_bench.runner.provenance import read_record

TARGET = "results/downloads/abalone.data"
EXPECTED_ERRORS = {
    "403": "403 Client Error",
    "502": "502 Server Error",
    "202": "the response was empty",
    "cut": "Connection broken",
    "wrong": "checksum mismatch",
    "silent": "timed out",
}


@pytest.fixture
def server(abalone):
    """Serves /BEHAVIOUR/abalone.data on loopback, and counts the requests."""
    zip_buffer = io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w") as archive:
        archive.writestr("abalone.data", abalone)
    bodies = {"202": b"", "wrong": abalone[::-1], "zip": zip_buffer.getvalue()}
    shutdown_event = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            behaviour = self.path.split("/")[1]
            server.requests[behaviour] += 1
            if behaviour == "silent":
                shutdown_event.wait()
                return
            if behaviour == "flaky":
                behaviour = "502" if server.requests["flaky"] == 1 else "good"
            body = bodies.get(behaviour, abalone)
            self.send_response(int(behaviour) if behaviour.isdigit() else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if behaviour == "cut" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = Counter()
        server.base = f"http://127.0.0.1:{server.server_port}"
        server.url = lambda behaviour: f"{server.base}/{behaviour}/abalone.data"
        server.zip_sha256 = hashlib.sha256(bodies["zip"]).hexdigest()
        threading.Thread(target=server.serve_forever).start()
        yield server
        shutdown_event.set()
        server.shutdown()


def test_error_lists_each_failed_source_and_the_manual_path(
    make_download_workflow, server, abalone
):
    workflow = make_download_workflow(map(server.url, EXPECTED_ERRORS))
    output = workflow.run_snakemake(TARGET, mirror="nowhere", should_succeed=False)
    error = output[output.index("Could not get abalone.data for Abalone") :].splitlines()
    assert "nowhere/abalone.data: [Errno 2]" in error[1]
    for line, (behaviour, cause) in zip(error[2:], EXPECTED_ERRORS.items(), strict=False):
        assert server.url(behaviour) in line
        assert cause in line
    assert "at data/abalone.data" in error[8]
    assert server.requests == {"403": 1, "502": 2, "202": 1, "cut": 2, "wrong": 1, "silent": 2}
    assert not list(workflow.results.glob("downloads/*"))

    (workflow.directory / "data").mkdir()
    (workflow.directory / "data/abalone.data").write_bytes(abalone)
    workflow.run_snakemake(TARGET)
    assert (workflow.directory / TARGET).read_bytes() == abalone


def test_download_retries_and_falls_back_until_a_source_matches(
    make_download_workflow, server, abalone
):
    workflow = make_download_workflow(map(server.url, ["cut", "wrong", "flaky", "good"]))
    output = workflow.run_snakemake(TARGET, mirror=f"{server.base}/403")
    assert (workflow.directory / TARGET).read_bytes() == abalone
    assert read_record(workflow.directory / TARGET)["notes"]["source"] == server.url("flaky")
    assert server.requests == {"403": 1, "cut": 2, "wrong": 1, "flaky": 2}
    assert "100%" in output


def test_mirror_is_tried_first_and_its_url_is_not_recorded(make_download_workflow, server):
    workflow = make_download_workflow([server.url("502")])
    workflow.variables["STRIDE_MIRROR"] = f"{server.base}/good/"
    workflow.run_snakemake(TARGET)
    assert server.requests == {"good": 1}
    assert read_record(workflow.directory / TARGET)["notes"]["source"] == "mirror"


def test_publisher_archive_is_the_last_fallback(make_download_workflow, server, abalone):
    archive = {"url": server.url("zip"), "sha256": server.zip_sha256}
    workflow = make_download_workflow([server.url("403")], archive=archive)
    workflow.run_snakemake(TARGET, download={"publishers": False}, should_succeed=False)
    assert not server.requests
    workflow.run_snakemake(TARGET)
    assert (workflow.directory / TARGET).read_bytes() == abalone


def test_download_without_a_record_is_refused(make_download_workflow, abalone):
    workflow = make_download_workflow()
    (workflow.results / "downloads").mkdir(parents=True)
    (workflow.directory / TARGET).write_bytes(abalone[:-40])
    (workflow.results / "downloads/.abalone.data.json").touch()
    output = workflow.run_snakemake("results/data/abalone.parquet", should_succeed=False)
    assert f"{TARGET}: it has no provenance record" in output
