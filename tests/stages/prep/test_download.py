"""The registry, and downloads from a local HTTP server."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import ROOT, SHARED

from kgrctl_stages.prep import download
from kgrctl_stages.prep.registry import published

FILES = {
    "train.txt": b"a\tb\tr\nb\tc\tr\nb\tc\tr\n",
    "valid.txt": b"a\tc\tr\n",
    "test.txt": b"a\tb\tr\n",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.files.get(self.path.rpartition("/")[2])
        self.server.asked.append(self.path)
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.send_response(404 if body is None else status)
        if body and body.startswith(b"\x1f\x8b"):
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write((body or b"")[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves the files of a dataset registered as `toy`."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.asked, server.cut = dict(FILES), [], None
        server.statuses = []
        monkeypatch.setattr(download, "PAUSES", (0, 0))
        files = [
            {"name": name, "split": name[:-4], "url": f"{server.url}/public/{name}"}
            | {"sha256": hashlib.sha256(body).hexdigest()}
            for name, body in FILES.items()
        ]
        counts = {"entities": 3, "relations": 1, "lines": {"train": 3, "valid": 1, "test": 1}}
        monkeypatch.setitem(
            published(), "toy", {"columns": "head,tail,relation", "files": files, **counts}
        )
        monkeypatch.delenv("KGRCTL_MIRROR")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_is_prepared_as_published_and_fetched_once(cli, server):
    result = cli("prep toy")
    expected = {"entities": 3, "train": 2, "valid": 1, "test": 1, "duplicates": 1, "overlap": 1}
    assert expected.items() <= result.items()
    assert cli("prep toy")["cached"]
    assert server.asked == [f"/public/{name}" for name in FILES]


def test_a_mirror_url_replaces_the_public_ones(cli, server, monkeypatch):
    monkeypatch.setenv("KGRCTL_MIRROR", f"{server.url}/mirror/")
    cli("prep toy")
    assert server.asked == [f"/mirror/toy/{name}" for name in FILES]


def test_an_archive_is_unpacked(cli, server):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, body in FILES.items():
            member = tarfile.TarInfo(name)
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    server.files = {"toy.tar.gz": packed.getvalue()}
    file = {"name": "toy.tar.gz", "url": f"{server.url}/toy.tar.gz"}
    published()["toy"]["files"] = [file | {"members": {name[:-4]: name for name in FILES}}]
    assert cli("prep toy")["train"] == 2


def test_a_busy_server_is_asked_again_and_finished_files_are_kept(cli, server):
    server.statuses = [429, 200, 503, 503, 503]
    assert "valid.txt: HTTP 503" in cli.invoke("prep toy").stderr
    assert cli("prep toy")["train"] == 2
    assert server.asked.count("/public/train.txt") == 2
    assert not list(cli.workspace.glob("tmp/*"))


@pytest.mark.parametrize("name", ["train.txt.gz", "train.txt"])
def test_gzip_as_the_encoding_of_the_transfer(cli, server, name):
    server.files[name] = packed = gzip.compress(FILES["train.txt"])
    content = packed if name.endswith("gz") else FILES["train.txt"]
    file = {
        "name": name,
        "url": f"{server.url}/{name}",
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    published()["toy"]["files"][0] |= file
    assert cli("prep toy")["train"] == 2


def test_a_missing_file(cli, server):
    del server.files["test.txt"]
    assert f"{server.url}/public/test.txt: HTTP 404" in cli.fails("prep toy")


def test_a_truncated_body(cli, server):
    server.cut = 6
    assert f"{server.url}/public/train.txt: the download was cut short" in cli.fails("prep toy")


def test_a_wrong_hash(cli, server):
    server.files["valid.txt"] = b"c\ta\tr\n"
    assert f"{server.url}/public/valid.txt has sha256" in cli.fails("prep toy")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"a\tb\tr\n", "1 lines, but 3"),
        (b"a\tz\tr\n" * 3, "4 entities, but 3"),
        (b"<html>", "line 1"),
    ],
)
def test_counts_check_a_file_without_a_hash(cli, server, body, cause):
    del published()["toy"]["files"][0]["sha256"]
    server.files["train.txt"] = body
    message = cli.fails("prep toy")
    assert f"{server.url}/public/train.txt" in message
    assert cause in message


def test_a_mirror_folder_without_the_file(cli, tmp_path):
    assert str(tmp_path / "no-mirror" / "umls" / "facts.txt") in cli.fails("prep umls")


def test_the_top_level_registry_is_the_shipped_one():
    assert not (ROOT / "datasets.toml").is_symlink()
    assert tomllib.loads((ROOT / "datasets.toml").read_text()) == published()


@pytest.mark.usefixtures("mirror")
@pytest.mark.parametrize("name", published())
def test_every_registered_dataset_matches_its_source(cli, name):
    sources = json.loads((SHARED / "sources.json").read_text())
    sources |= json.loads((SHARED / "sources-added.json").read_text())
    assert sources.keys() == published().keys()
    files, counts = sources[name]["files"], sources[name]["counts"]
    ours = [(file["url"], file.get("sha256")) for file in published()[name]["files"]]
    assert ours == [(file["url"], file["sha256"]) for file in files]
    if all(file["in_mirror"] for file in files):
        result = cli("prep", name)
        for split in ("train", "valid", "test"):
            assert result[split] == counts[split] - counts["duplicate_lines"][split]
