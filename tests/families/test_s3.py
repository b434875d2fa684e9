import os
from functools import partial
from types import SimpleNamespace
from uuid import uuid4

import pytest

from streams.storage.s3 import BLOCK_BYTES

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
    s3.outputs("Upload", from_={"c.csv": first}, key=s3.top + "sub")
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


def test_a_listing_goes_past_the_services_first_page(s3):
    s3.put(*(names := [f"{number:04}" for number in range(1003)]))
    assert s3.listed(maxKeys=2000) == names


@pytest.mark.parametrize(
    ("name", "properties", "message"),
    [
        ("Download", {"key": "absent"}, "there is no object 'absent'"),
        ("Download", {}, "give `key` for one object"),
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
