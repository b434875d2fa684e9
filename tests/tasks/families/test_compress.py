import gzip
import io
import subprocess
import tarfile
import zipfile
from types import SimpleNamespace
from typing import get_args

import pytest

from streams.tasks.families.compress import archives, files

COMPRESS = "io.kestra.plugin.compress."
CONTENT = bytes(range(256)) * 5000
MAGIC = {"GZIP": b"\x1f\x8b", "BZIP2": b"BZh", "XZ": b"\xfd7zXZ", "LZMA": b"]\0\0", "ZSTD": b"(\xb5/\xfd"}
MAGIC["LZ4FRAME"] = b'\x04"M\x18'


def zip_of(*entries):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return buffer.getvalue()


def tar_of(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in entries:
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def unpacked(worker, uri, algorithm, **more):
    outputs = worker.outputs(COMPRESS + "ArchiveDecompress", from_=uri, algorithm=algorithm, **more)
    return {name: worker.read_bytes(each) for name, each in outputs["files"].items()}


def refusal(worker, content, algorithm, **more):
    error = worker.error(
        COMPRESS + "ArchiveDecompress", from_=worker.store(content), algorithm=algorithm, **more
    )
    assert worker.files.list("main", "kestra:///acme") == []
    return error


@pytest.mark.parametrize("compression", get_args(files.Compression))
def test_a_file_comes_back_whole_or_not_at_all(worker, compression):
    uri = worker.outputs(COMPRESS + "FileCompress", from_=worker.store(CONTENT), compression=compression)[
        "uri"
    ]
    packed = worker.read_bytes(uri)
    assert packed.startswith(MAGIC[compression])
    decompress = (COMPRESS + "FileDecompress", {"compression": compression})
    assert worker.read_bytes(worker.outputs(*decompress, from_=uri)["uri"]) == CONTENT
    for broken in (packed[:-9], b"plain text, which is not compressed"):
        assert f"cannot be read as {compression}" in worker.error(*decompress, from_=worker.store(broken))
    assert "raise `maxBytes`" in worker.error(*decompress, from_=uri, maxBytes=1000)


@pytest.mark.parametrize("compression", get_args(files.Compression))
def test_every_stream_of_a_file_is_read_and_none_may_be_damaged(worker, compression):
    uri = worker.outputs(COMPRESS + "FileCompress", from_=worker.store("a"), compression=compression)["uri"]
    packed, decompress = worker.read_bytes(uri), (COMPRESS + "FileDecompress", {"compression": compression})
    assert worker.read(worker.outputs(*decompress, from_=worker.store(packed * 2))["uri"]) == "aa"
    assert "cannot be read" in worker.error(*decompress, from_=worker.store(packed + b"\xff" + packed[1:]))


def test_a_file_is_not_packed_under_a_folders_name(worker):
    named = {"data/": worker.store("a")}
    assert "is a folder's" in worker.error(COMPRESS + "ArchiveCompress", from_=named, algorithm="ZIP")


@pytest.mark.parametrize("compression", [None, "GZIP", "ZSTD", "LZ4FRAME"])
@pytest.mark.parametrize("algorithm", ["ZIP", "TAR"])
def test_an_archive_gives_back_its_files(worker, algorithm, compression):
    contents = {"a b.csv": CONTENT, "deep/a b.csv": b"", "é" * 150 + "/x.v2": b"long"}
    named = {
        name: worker.store(each, f"kestra:///given/{at}") for at, (name, each) in enumerate(contents.items())
    }
    uri = worker.outputs(
        COMPRESS + "ArchiveCompress", from_=named, algorithm=algorithm, compression=compression
    )["uri"]
    assert unpacked(worker, uri, algorithm, compression=compression) == contents


def test_the_tar_program_is_understood_and_understands(worker, tmp_path):
    (top := tmp_path / "top").mkdir()
    (top / "a").write_text("A")
    (top / "hard").hardlink_to(top / "a")
    (top / "soft").symlink_to("../elsewhere")
    packed = subprocess.check_output(["tar", "cz", "-C", top, "."])
    assert unpacked(worker, worker.store(packed), "TAR", compression="GZIP") == {"./a": b"A", "./hard": b"A"}
    assert worker.messages("WARN") == ["'./soft' is left out: it is a link or a device"]
    made = worker.outputs(
        COMPRESS + "ArchiveCompress", from_={"b": worker.store("B")}, algorithm="TAR", compression="GZIP"
    )
    assert subprocess.check_output(["tar", "xzO", "b"], input=worker.read_bytes(made["uri"])) == b"B"


def test_a_zip_name_in_utf_8_needs_no_flag(worker):
    packed = zip_of(("cafXX", b"1")).replace(b"cafXX", "café".encode())
    assert unpacked(worker, worker.store(packed), "ZIP") == {"café": b"1"}


@pytest.mark.parametrize("name", ["../out", "a/../../out", "/out", "..\\out", "C:\\out"])
def test_a_name_that_leads_out_is_refused(worker, name):
    for make, algorithm in ((zip_of, "ZIP"), (tar_of, "TAR")):
        assert "is refused" in refusal(worker, make(("first", b"1"), (name, b"2")), algorithm)
    assert "is refused" in worker.error(
        COMPRESS + "ArchiveCompress", from_={name: worker.store("")}, algorithm="ZIP"
    )


def test_a_damaged_archive_gives_no_files(worker):
    tar = tar_of(("a", b"1" * 600), ("b", b"2"))
    for broken in (tar[:1000], tar[:1536], tar[:1600], tar[:1536] + b"x" + tar[1537:], tar + tar, b"text"):
        assert "cannot be read as TAR" in refusal(worker, broken, "TAR")
    assert "TAR with GZIP" in refusal(worker, gzip.compress(tar)[:-8] + bytes(8), "TAR", compression="GZIP")
    assert "cannot be read as ZIP" in refusal(worker, zip_of(("a", CONTENT))[:-30], "ZIP")
    assert "two files named 'a'" in refusal(worker, tar_of(("a", b"1"), ("a", b"2")), "TAR")


def test_an_archive_cannot_fill_the_disk_or_the_memory(worker, monkeypatch):
    zeros = zip_of(*((name, bytes(2**20)) for name in "abc"))
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 2**21)
    assert "unpacks to over 2,097,152 bytes" in refusal(worker, zeros, "ZIP")
    assert "a header of" in refusal(worker, tar_of(("n" * 3 * 2**20, b"")), "TAR")
    monkeypatch.setattr(files.shutil, "disk_usage", lambda _: SimpleNamespace(free=5 * 2**20))
    assert "half of the disk's free space" in refusal(worker, zeros, "ZIP", maxBytes=2**40)
    monkeypatch.setattr(archives, "MAX_ENTRIES", 1)
    assert "over 1 entries" in refusal(worker, zeros, "ZIP")
