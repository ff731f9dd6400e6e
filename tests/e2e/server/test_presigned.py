"""Presigned URLs, as boto3 makes them by default and with Signature Version 4."""

import http.client
import re

import pytest
from serving import printed_keys

# None is boto3's default, which signs URLs with version 2.
pytestmark = pytest.mark.parametrize("version", [None, "s3v4"])

KEY = "a b+c/é%41.txt"


def signer(server, version, keys=None):
    s3 = server.client("s3", keys, signature_version=version)

    def sign(operation, seconds=60, **parameters):
        return s3.generate_presigned_url(operation, {"Bucket": "spotter"} | parameters, seconds)

    return sign


def fetch(url, method="GET", body=None, headers=None):
    """Returns the response, with its text as `body`."""
    address, path = url.removeprefix("http://").split("/", 1)
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request(method, f"/{path}", body, headers or {})
    response = connection.getresponse()
    response.body = response.read().decode()
    connection.close()
    return response


def refusal(*arguments, **options):
    response = fetch(*arguments, **options)
    assert response.status == 403
    return re.search("<Code>(.*)</Code>", response.body)[1]


def test_a_url_does_what_it_was_signed_for_until_it_expires(server, version):
    sign = signer(server, version)
    put = sign("put_object", Key=KEY, ContentType="text/csv", Metadata={"epoch": "7"})
    headers = {"Content-Type": "text/csv", "x-amz-meta-epoch": "7"} if version else {}
    assert fetch(put, "PUT", b"rows", headers).status == 200
    get = sign("get_object", Key=KEY, ResponseContentDisposition="attachment; filename=a+b.csv")
    assert ("X-Amz-Signature=" in get) == bool(version)
    got = fetch(get, headers={"Range": "bytes=1-"})
    names = ["Content-Type", "x-amz-meta-epoch", "Content-Disposition"]
    assert got.body == "ows"
    assert [got.headers[name] for name in names] == [
        "text/csv",
        "7",
        "attachment; filename=a+b.csv",
    ]
    for listing in ("list_objects", "list_objects_v2"):
        assert "<Size>4</Size>" in fetch(sign(listing, Prefix="a")).body

    place = {"Bucket": "spotter", "Key": "parts"}
    upload = place | {"UploadId": server.s3.create_multipart_upload(**place)["UploadId"]}
    part = sign("upload_part", **upload, PartNumber=1)
    assert fetch(part, "PUT", b"part").status == 200
    assert [item["Size"] for item in server.s3.list_parts(**upload)["Parts"]] == [4]

    for url, method in [
        (get, "DELETE"),
        (get.replace(".txt", ".csv"), "GET"),
        (get.replace("attachment", "inline"), "GET"),
        (f"{get}&tagging", "GET"),
        (re.sub(r"Expires=(\d+)", r"Expires=\g<1>0", get), "GET"),
        (part.replace("partNumber=1", "partNumber=2"), "PUT"),
        (f"{put}&x-amz-copy-source=spotter/other", "PUT"),
    ]:
        sent = headers if url.startswith(put) else {}
        assert refusal(url, method, headers=sent) == "SignatureDoesNotMatch"
    assert refusal(put, "PUT", headers=headers | {"x-amz-copy-source": "spotter/other"})
    assert refusal(put, "PUT", headers=headers | {"Content-Type": "text/html"})
    assert "Request has expired" in fetch(sign("get_object", 0, Key=KEY)).body
    assert fetch(get).body == "rows"

    if version:
        assert "at most a week" in fetch(sign("get_object", 7 * 86400 + 1, Key=KEY)).body
        identity = server.client("sts").generate_presigned_url("get_caller_identity")
        assert "only S3 takes" in fetch(identity).body


def test_a_url_that_a_job_signed_has_the_limits_of_its_key(server, version):
    server.submit("a", "env; echo ready; sleep 1000")
    server.submit("b")
    sign = signer(server, version, printed_keys(server, "a"))
    assert fetch(sign("put_object", Key="own"), "PUT", b"1").status == 200
    assert refusal(sign("put_object", Key="code/b.tar.gz"), "PUT", b"1") == "AccessDenied"
    get = sign("get_object", Key="own")
    assert fetch(get).body == "1"
    server.spotter("stop", "a")
    assert "a job that has ended" in fetch(get).body
    server.wait("b")
