import os
from functools import partial
from hashlib import md5
from types import SimpleNamespace
from uuid import uuid4

import pytest

from streams.storage import Files
from streams.storage.s3 import BLOCK_BYTES
from streams.tasks.families.s3 import connection
from tests.support.http_server import versioned_bucket
from tests.tasks.families.deliveries import Attempt

S3 = "io.kestra.plugin.aws.s3."


@pytest.fixture(scope="module")
def bucket(seaweed):
    return seaweed.new_bucket()


@pytest.fixture
def s3(seaweed, bucket, worker):
    """The tasks, and a folder of the bucket that is the test's own."""

    def call(method, name, **properties):
        return getattr(worker, method)(S3 + name, seaweed.properties | {"bucket": bucket}, **properties)

    def put(*names):
        for name in names:
            made.store.put(made.top + name, name.encode())

    def listed(prefix="", **more):
        objects = call("outputs", "List", prefix=made.top + prefix, **more)["objects"]
        return [each["key"].removeprefix(made.top) for each in objects]

    made = SimpleNamespace(outputs=partial(call, "outputs"), error=partial(call, "error"))
    made.store, made.top, made.put, made.listed = seaweed.store(bucket), f"{uuid4().hex}/", put, listed
    return made


@pytest.mark.parametrize("size", [0, 10, BLOCK_BYTES + 1])
def test_a_file_goes_up_and_comes_down_with_its_attributes(s3, worker, size):
    key, content = s3.top + "día 1/a+b%20#?.csv", os.urandom(size)
    described = {"contentType": "text/csv", "metadata": {"owner": "ada"}}
    sent = s3.outputs("Upload", from_=worker.store(content), key=key, **described)
    got = s3.outputs("Download", key=key)
    assert worker.read_bytes(got["uri"]) == content
    assert got.items() >= (described | {"contentLength": size, "eTag": sent["eTag"]}).items()
    assert got["uri"].endswith(".csv")
    assert s3.listed() == [key.removeprefix(s3.top)]


def test_several_files_go_under_a_key_and_come_back_by_prefix(s3, worker):
    first, second = worker.store("1", "kestra:///x/a.txt"), worker.store("2", "kestra:///y/b.txt")
    s3.outputs("Upload", from_=[first, second], key=s3.top)
    s3.outputs("Upload", from_={"c.csv": first}, key=s3.top + "sub/")
    assert s3.listed() == ["a.txt", "b.txt", "sub/c.csv"]
    files = s3.outputs("Download", prefix=s3.top, regexp=r".*\.txt")["files"]
    assert {key: worker.read(each["uri"]) for key, each in files.items()} == {
        s3.top + "a.txt": "1",
        s3.top + "b.txt": "2",
    }


def test_a_listing_selects_as_s3_does(s3, worker):
    s3.put("a.csv", "log", "log-1.csv", "log-2.txt", "logs/3.csv", "m.csv")
    assert s3.listed("log") == ["log", "log-1.csv", "log-2.txt", "logs/3.csv"]
    assert s3.listed("log-") == ["log-1.csv", "log-2.txt"]
    assert s3.listed("l", delimiter="/", regexp=r".*\.csv") == ["log-1.csv"]
    assert s3.listed(marker=s3.top + "log-2.txt") == ["logs/3.csv", "m.csv"]
    assert (s3.listed("z"), worker.messages("WARN")) == ([], [])
    assert s3.listed(maxKeys=2) == ["a.csv", "log"]
    assert "More than 2 objects match" in worker.messages("WARN")[0]


def test_a_listing_is_whole_or_fails(s3, monkeypatch):
    s3.put(*(names := [f"{number:04}" for number in range(1003)]))
    assert s3.listed() == names
    monkeypatch.setattr("streams.tasks.families.s3.objects.MAX_LISTED", 2)
    assert "over 2 objects match" in s3.error("List", prefix=s3.top)
    assert "over 2 objects match" in s3.error("Download", prefix=s3.top, maxKeys=3)


def test_one_file_in_a_list_goes_to_the_key_itself_unless_that_is_a_folder(s3, worker):
    only = worker.store("1", "kestra:///x/a.txt")
    assert s3.outputs("Upload", from_=[only], key=s3.top + "report.txt")["eTag"]
    s3.outputs("Upload", from_=f'["{only}"]', key=s3.top + "folder/")
    s3.outputs("Upload", from_={"b.txt": only}, key=s3.top + "named.txt")
    assert s3.listed(filter="FILES") == ["folder/a.txt", "named.txt", "report.txt"]


@pytest.fixture
def stand_in(seaweed):
    with versioned_bucket("/top", "in/", "in//a.csv") as server:
        server.given = seaweed.properties | {"endpointOverride": server.url, "bucket": "shop"}
        yield server


def test_keys_stay_as_written_and_a_folder_marker_is_no_file(worker, stand_in):
    def listed(**more):
        return [each["key"] for each in worker.outputs(S3 + "List", stand_in.given, **more)["objects"]]

    assert listed() == ["/top", "in/", "in//a.csv"]
    assert (listed(filter="FILES"), listed(filter="DIRECTORY")) == (["/top", "in//a.csv"], ["in/"])
    files = worker.outputs(S3 + "Download", stand_in.given, regexp=".*")["files"]
    assert {key: worker.read(each["uri"]) for key, each in files.items()} == {
        "/top": "/top",
        "in//a.csv": "in//a.csv",
    }


def test_a_read_names_a_version_only_if_the_flow_does(worker, stand_in):
    assert worker.outputs(S3 + "Download", stand_in.given, key="in//a.csv")["versionId"] == "v1"
    worker.outputs(S3 + "Download", stand_in.given, key="a", versionId="v0")
    assert [path for path, _ in stand_in.received] == ["/shop/in//a.csv", "/shop/a?versionId=v0"]


def test_an_upload_sends_its_options(worker, stand_in):
    options = {"storageClass": "STANDARD_IA", "serverSideEncryption": "AWS_KMS", "tagging": {"a b": "é&"}}
    sent = worker.outputs(S3 + "Upload", stand_in.given | options, from_=worker.store("1"), key="a")
    [(_, headers)] = stand_in.received
    names = "storage-class", "server-side-encryption", "tagging"
    assert [headers[f"x-amz-{name}"] for name in names] == ["STANDARD_IA", "aws:kms", "a%20b=%C3%A9%26"]
    assert sent["versionId"] == "v1"


@pytest.fixture
def own_identity(seaweed, monkeypatch):
    for name, value in (seaweed.environ | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    connection._session.cache_clear()
    yield
    connection._session.cache_clear()


def test_the_workers_identity_is_lent_only_by_name_and_never_for_its_storage(
    s3, worker, seaweed, bucket, own_identity, stand_in
):
    s3.put("a")
    storage, keyless = seaweed.new_bucket(), {"bucket": bucket, "prefix": s3.top}
    worker.services = worker.services._replace(files=Files(f"s3://{storage}/flows"))
    assert "--lend-identity main" in worker.error(S3 + "List", keyless)
    worker.services = worker.services._replace(identity_borrowers=("main",))
    assert len(worker.outputs(S3 + "List", keyless)["objects"]) == 1
    assert "the storage's own bucket" in worker.error(S3 + "List", bucket=storage)
    assert "only for its own" in worker.error(S3 + "List", keyless, endpointOverride=stand_in.url)
    assert stand_in.received == []
    worker.identity = worker.identity._replace(tenant="marketing")
    assert "--lend-identity marketing" in worker.error(S3 + "List", keyless)


def test_a_flows_keys_go_without_the_workers_token(worker, stand_in, own_identity, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the worker's")
    worker.outputs(S3 + "List", stand_in.given)
    assert [headers["x-amz-security-token"] for _, headers in stand_in.received] == [None]


@pytest.mark.parametrize(
    ("name", "properties", "message"),
    [
        ("Download", {"key": "absent"}, "there is no object 'absent'"),
        ("Download", {}, "give `key` for one object"),
        ("Download", {"key": "a", "prefix": "b"}, "give `key` for one object"),
        ("Download", {"key": "a/../b"}, "the key 'a/../b' is refused"),
        ("List", {"bucket": "no-such-bucket"}, "NoSuchBucket"),
        ("List", {"bucket": "s3://b/c"}, "a bucket's name alone"),
        ("List", {"secretKeyId": "wrong"}, "SignatureDoesNotMatch"),
        ("List", {"secretKeyId": ""}, "give both"),
        ("List", {"regexp": "("}, "regular expression"),
        ("Upload", {"metadata": {"a": "b\r\nC: d"}}, "one line of ASCII"),
        ("Upload", {"from_": "kestra:///absent"}, "there is no file"),
        ("Upload", {"from_": ["kestra:///x/a", "kestra:///y/a"]}, "no two of one name"),
    ],
)
def test_a_bad_request_says_why(s3, worker, name, properties, message):
    given = {"from_": worker.store("text"), "key": s3.top + "a"} if name == "Upload" else {}
    assert message in s3.error(name, **given | properties)
    assert s3.listed() == []


@pytest.mark.parametrize("family", ["aws.s3", "minio"])
def test_downloads_outlasts_its_worker(s3, seaweed, bucket, worker, family):
    s3.put("in/a", "in/deep/b")
    properties = seaweed.properties | {
        "endpoint": seaweed.endpoint,
        "bucket": bucket,
        "prefix": s3.top + "in/",
    }
    properties |= {"action": "MOVE", "moveTo": {"key": s3.top + "done"}}
    attempt = Attempt(worker, f"io.kestra.plugin.{family}.Downloads", properties)
    attempt.lose(1, kept=True)
    s3.put("in/later")
    outputs = attempt.deliver().outputs
    assert outputs == attempt.deliver().outputs
    assert [worker.read(uri) for uri in outputs["outputFiles"].values()] == ["in/a", "in/deep/b"]
    assert s3.listed(filter="FILES") == ["done/a", "done/deep/b", "in/later"]


def test_minio_has_the_same_tasks_under_its_own_names(seaweed, worker):
    def minio(name, **more):
        login = seaweed.properties | {"endpoint": seaweed.endpoint, "bucket": "made-by-minio", "region": None}
        return worker.outputs(f"io.kestra.plugin.minio.{name}", login, **more)

    assert minio("CreateBucket") == minio("CreateBucket") == {"bucket": "made-by-minio"}
    etags = [minio("Upload", from_=worker.store(key), key=key)["eTag"] for key in ("a", "b", "deep/c")]
    assert etags[0] == md5(b"a").hexdigest()
    assert worker.read(minio("Download", key="deep/c")["uri"]) == "deep/c"
    assert [each["etag"] for each in minio("List", startAfter="a", recursive=False)["objects"]] == etags[1:2]
    minio("Delete", key="b")
    assert [each["key"] for each in minio("List", filter="FILES")["objects"]] == ["a", "deep/c"]
