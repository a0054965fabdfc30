"""Downloads, each from a server on 127.0.0.1 that the test starts."""

import hashlib
import io
import tarfile
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.sources import downloads, transfer
from periop.sources.downloads import CHALLENGE_DESCRIPTORS, VITALDB_TABLES, download_cohort

RECORDING_PATH = "vital_files/0001.vital"


class MirrorRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, server = urlsplit(self.path).path.lstrip("/"), self.server
        range_header = self.headers["Range"]
        server.requests.append((name, range_header))
        if server.statuses.get(name):
            return self.send_error(server.statuses[name].pop())
        if name not in server.files:
            return self.send_error(404)
        server.proxy_headers.append(self.headers["Proxy-Authorization"])
        start = int(range_header[6:-1]) if range_header and server.supports_range else 0
        body = server.files[name][start:]
        if start and not body:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: server.truncate_once.pop(name, None)])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "RETRY", transfer.RETRY.new(backoff_factor=0))
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorRequestHandler) as server:
        server.files, server.requests = {}, []
        server.truncate_once, server.supports_range = {}, True
        server.statuses, server.proxy_headers = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def vitaldb_server(server):
    names = [*VITALDB_TABLES, *(f"vital_files/000{case}.vital" for case in (3, 1, 2))]
    server.files = {name: name.encode() * 500 for name in [*names, "notes/extra.txt"]}
    manifest = "".join(
        f"{compute_sha256(content)} {name}\n" for name, content in server.files.items()
    )
    server.files["SHA256SUMS.txt"] = manifest.encode()
    return server


def read_downloaded_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_fetch_prints_license_and_respects_case_limit(vitaldb_server, tmp_path):
    options = ["--cases", "2", "--data-root", str(tmp_path), "--mirror", vitaldb_server.url]
    result = CliRunner().invoke(app, ["fetch", "vitaldb", *options])
    assert result.exit_code == 0
    assert "CC BY 4.0" in result.output
    names = [*VITALDB_TABLES, RECORDING_PATH, "vital_files/0002.vital"]
    assert read_downloaded_files(tmp_path / "vitaldb") == {
        name: vitaldb_server.files[name] for name in names
    }

    vitaldb_server.requests.clear()
    download_cohort("vitaldb", tmp_path / "vitaldb", None, vitaldb_server.url)
    assert [name for name, _ in vitaldb_server.requests] == [
        "SHA256SUMS.txt",
        "vital_files/0003.vital",
    ]


@pytest.mark.parametrize("supports_range", [True, False])
def test_interrupted_download_resumes(vitaldb_server, tmp_path, supports_range):
    vitaldb_server.supports_range = supports_range
    vitaldb_server.truncate_once = {RECORDING_PATH: 4000}
    download_cohort("vitaldb", tmp_path, 1, vitaldb_server.url)
    assert vitaldb_server.requests[-1] == (RECORDING_PATH, "bytes=4000-")
    assert (tmp_path / RECORDING_PATH).read_bytes() == vitaldb_server.files[RECORDING_PATH]


def test_transient_server_errors_are_retried(vitaldb_server, tmp_path):
    vitaldb_server.statuses = {"SHA256SUMS.txt": [503], "lab_data.csv": [429, 502, 503]}
    download_cohort("vitaldb", tmp_path, 0, vitaldb_server.url)
    assert read_downloaded_files(tmp_path) == {
        name: vitaldb_server.files[name] for name in VITALDB_TABLES
    }


def test_download_resumes_after_persistent_error(vitaldb_server, tmp_path):
    class StatusesAfterTruncation(dict):
        def get(self, name):
            return name == RECORDING_PATH and not vitaldb_server.truncate_once and self[name]

    vitaldb_server.truncate_once = {RECORDING_PATH: 4000}
    vitaldb_server.statuses = StatusesAfterTruncation({RECORDING_PATH: [503] * 7})
    with pytest.raises(PeriopError, match=r"503.*again to resume"):
        download_cohort("vitaldb", tmp_path, 1, vitaldb_server.url)
    assert not (tmp_path / RECORDING_PATH).exists()
    download_cohort("vitaldb", tmp_path, 1, vitaldb_server.url)
    assert vitaldb_server.requests[-1] == (RECORDING_PATH, "bytes=4000-")
    assert (tmp_path / RECORDING_PATH).read_bytes() == vitaldb_server.files[RECORDING_PATH]


def test_proxy_variable_is_used_with_credentials(vitaldb_server, tmp_path, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", vitaldb_server.url.replace("//", "//user:p%40ss@"))
    download_cohort("vitaldb", tmp_path, 0, vitaldb_server.url)
    assert set(vitaldb_server.proxy_headers) == {f"Basic {b64encode(b'user:p@ss').decode()}"}


def test_complete_partial_file_is_reused_and_browser_file_is_preserved(vitaldb_server, tmp_path):
    content = vitaldb_server.files["lab_data.csv"]
    (tmp_path / f".lab_data.csv.{compute_sha256(content)[:8]}.part").write_bytes(content)
    (tmp_path / "lab_data.csv.part").write_bytes(b"mine")
    download_cohort("vitaldb", tmp_path, 0, vitaldb_server.url)
    assert ("lab_data.csv", f"bytes={len(content)}-") in vitaldb_server.requests
    expected = {name: vitaldb_server.files[name] for name in VITALDB_TABLES}
    assert read_downloaded_files(tmp_path) == expected | {"lab_data.csv.part": b"mine"}


def test_corrupt_download_is_discarded(vitaldb_server, tmp_path):
    vitaldb_server.files[RECORDING_PATH] = b"altered"
    with pytest.raises(PeriopError, match=r"0001\.vital does not match its checksum"):
        download_cohort("vitaldb", tmp_path, 1, vitaldb_server.url)
    assert read_downloaded_files(tmp_path).keys() == set(VITALDB_TABLES)


def test_existing_file_is_not_overwritten(vitaldb_server, tmp_path):
    (tmp_path / "clinical_data.csv").write_text("corrected by hand")
    with pytest.raises(PeriopError, match="left as it is"):
        download_cohort("vitaldb", tmp_path, 0, vitaldb_server.url)
    assert (tmp_path / "clinical_data.csv").read_text() == "corrected by hand"


def test_invalid_cohort_name_or_mirror_is_rejected(server, tmp_path):
    with pytest.raises(PeriopError, match="Did you mean 'vitaldb'"):
        download_cohort("vitalbd", tmp_path, 0, server.url)
    with pytest.raises(PeriopError, match="must begin with"):
        download_cohort("vitaldb", tmp_path, 0, server.url.removeprefix("http://"))
    with pytest.raises(PeriopError, match="404"):
        download_cohort("vitaldb", tmp_path, 0, server.url)
    server.files["SHA256SUMS.txt"] = b"<html>Please sign in</html>"
    with pytest.raises(PeriopError, match="not VitalDB's"):
        download_cohort("vitaldb", tmp_path, 0, server.url)


def serve_challenge_files(server, monkeypatch, stays, events):
    """Serve `stays` and `events` in the Challenge's format: archives with one file per stay."""
    events_by_stay = events.partition_by("RecordID", as_dict=True)
    for name in "ab":
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
            for stay in stays.filter(Set=name).reverse().iter_rows(named=True):
                lines = ["Time,Parameter,Value"]
                lines += [
                    f"00:00,{key},{stay[key]}" for key in ("RecordID", *CHALLENGE_DESCRIPTORS)
                ]
                for _, minute, item, value in events_by_stay.get(
                    (stay["RecordID"],), events[:0]
                ).rows():
                    lines.append(f"{int(minute) // 60:02}:{int(minute) % 60:02},{item},{value}")
                content = "\n".join(lines).encode()
                member = tarfile.TarInfo(f"set-{name}/{stay['RecordID']}.txt")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        server.files[f"set-{name}.tar.gz"] = buffer.getvalue()
        server.files[f"Outcomes-{name}.txt"] = stays.filter(Set=name)[:, :6].write_csv().encode()
    checksums = {name: compute_sha256(content) for name, content in server.files.items()}
    assert checksums.keys() == downloads.CHALLENGE_SHA256.keys()
    monkeypatch.setattr(downloads, "CHALLENGE_SHA256", checksums)


def read_string_table(source):
    return pl.read_csv(source, infer_schema=False)


def test_challenge_is_converted_to_two_tables(server, monkeypatch, tmp_path):
    stays = read_string_table(
        b"RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death,Set,StartMinute,"
        b"EndMinute,Age,Gender,Height,ICUType,Weight\n"
        b"1,6,1,5,-1,0,a,0,2880,54,0,-1,4,70\n"
        b"2,9,3,4,4,1,a,0,2880,80,1,170.2,3,-1\n"
        b"3,7,2,9,-1,0,b,0,2880,61,1,180,2,91.5\n"
    )
    events = read_string_table(
        b"RecordID,Minute,Parameter,Value\n1,0,Weight,71\n3,2880,AST,1.4e+04\n"
    )
    serve_challenge_files(server, monkeypatch, stays, events)
    download_cohort("physionet2012", tmp_path, 1, server.url)
    assert read_string_table(tmp_path / "stays.csv")["RecordID"].to_list() == ["1", "3"]
    (tmp_path / ".tables.periop.json").unlink()  # release 0.1.0 wrote the index below instead
    checksums = [compute_sha256(path.read_bytes()) for path in tmp_path.glob("*.csv*")]
    (tmp_path / "originals/tables.sha256").write_text("\n".join(checksums))
    download_cohort("physionet2012", tmp_path, None, server.url)
    assert_frame_equal(read_string_table(tmp_path / "stays.csv"), stays)
    assert_frame_equal(read_string_table(tmp_path / "events.csv.gz"), events)
    assert len(server.requests) == 4

    (tmp_path / "stays.csv").write_text("corrected by hand")
    with pytest.raises(PeriopError, match="left as it is"):
        download_cohort("physionet2012", tmp_path, None, server.url)
    assert (tmp_path / "stays.csv").read_text() == "corrected by hand"


def test_real_challenge_stays_round_trip(server, monkeypatch, tmp_path, open_data_root):
    stays = read_string_table(open_data_root / "physionet2012/stays.csv")
    for name in "ab":
        outcomes = stays.filter(Set=name)[:, :6].write_csv().encode()
        assert compute_sha256(outcomes) == downloads.CHALLENGE_SHA256[f"Outcomes-{name}.txt"]
    stays = stays.gather_every(80)
    events = read_string_table(open_data_root / "physionet2012/events.csv.gz")
    events = events.filter(pl.col("RecordID").is_in(stays["RecordID"].to_list()))
    serve_challenge_files(server, monkeypatch, stays, events)
    download_cohort("physionet2012", tmp_path, None, server.url)
    assert_frame_equal(read_string_table(tmp_path / "stays.csv"), stays)
    assert_frame_equal(read_string_table(tmp_path / "events.csv.gz"), events)
