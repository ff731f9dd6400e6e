"""The server's S3, with boto3 and with our own client."""

import base64
import fcntl
import hashlib
import http.client
import io
import os
import random
import shutil
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from boto3.s3.transfer import TransferConfig
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from harness import RELEASE_BINARY, write
from serving import Serving

MIB = 1 << 20
B = {"Bucket": "spotter"}


def refusal(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(**B | arguments)
    return caught.value.response["Error"]["Code"]


def read(server, key, **arguments):
    return server.s3.get_object(**B | arguments, Key=key)["Body"].read()


def folder_of(server):
    return server.spotter.home / "store/spotter"


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def b64(value):
    return base64.b64encode(value).decode()


def crc32(data):
    return b64(zlib.crc32(data).to_bytes(4, "big"))


def ask(server, method, path, body=b"", headers=None):
    """A signed request that boto3 would not make."""
    headers = {"x-amz-content-sha256": hashlib.sha256(body).hexdigest()} | (headers or {})
    request = AWSRequest(method, server.url + path, headers)
    keys = Credentials(server.env["AWS_ACCESS_KEY_ID"], server.env["AWS_SECRET_ACCESS_KEY"])
    signer = SigV4Auth(keys, "s3", "us-east-1")
    signer._normalize_url_path = S3SigV4Auth(keys, "s3", "us-east-1")._normalize_url_path
    signer.add_auth(request)
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request(method, path, body, dict(request.headers))
    return connection.getresponse()


def send(*arguments):
    with ask(*arguments) as response:
        return response.status, response.read().decode()


def test_buckets(server):
    s3 = server.s3
    assert refusal(s3.head_bucket, Bucket="data") == "404"
    assert refusal(s3.put_object, Bucket="data", Key="a") == "NoSuchBucket"
    assert refusal(s3.create_bucket, Bucket=".uploads") == "InvalidBucketName"
    for _ in range(2):
        s3.create_bucket(Bucket="data", CreateBucketConfiguration={"LocationConstraint": "EU"})
    s3.create_multipart_upload(**B, Key="a")
    assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["data", "spotter"]
    assert s3.get_bucket_location(Bucket="data")["LocationConstraint"] is None

    s3.put_object(Bucket="data", Key="a/b/c")
    assert refusal(s3.delete_bucket, Bucket="data") == "BucketNotEmpty"
    s3.delete_object(Bucket="data", Key="a/b/c")
    s3.delete_bucket(Bucket="data")
    assert refusal(s3.list_objects_v2, Bucket="data") == "NoSuchBucket"


def test_objects_are_plain_files(server):
    s3, key = server.s3, "a b+c/é%41&<>\x01.txt"
    etag = s3.put_object(**B, Key=key, Body=b"0123456789", ServerSideEncryption="aws:kms")["ETag"]
    write(folder_of(server) / "direct", "by another program")
    assert files_in(folder_of(server)) == {key: b"0123456789", "direct": b"by another program"}
    assert read(server, "direct") == b"by another program"
    head = s3.head_object(**B, Key=key)
    (listed,) = s3.list_objects(**B, Prefix="a b+")["Contents"]
    assert (head["ETag"], head["ContentLength"]) == (etag, 10)
    assert (listed["Key"], listed["ETag"], listed["LastModified"]) == (
        key,
        etag,
        head["LastModified"],
    )

    ranges = {"2-4": b"234", "7-": b"789", "-2": b"89", "8-99": b"89", "-99": b"0123456789"}
    for span, expected in ranges.items():
        assert read(server, key, Range=f"bytes={span}", IfMatch=etag) == expected
    for span in ("10-", "11-20", "-0"):
        assert refusal(s3.get_object, Key=key, Range=f"bytes={span}") == "InvalidRange"
    earlier = head["LastModified"] - timedelta(seconds=1)
    assert refusal(s3.get_object, Key=key, IfMatch='"other"') == "PreconditionFailed"
    assert refusal(s3.get_object, Key=key, IfUnmodifiedSince=earlier) == "PreconditionFailed"
    assert refusal(s3.get_object, Key=key, IfNoneMatch=etag) == "304"
    assert refusal(s3.get_object, Key=key, IfModifiedSince=head["LastModified"]) == "304"
    assert refusal(s3.get_object, Key="a b+c") == "NoSuchKey"

    s3.create_bucket(Bucket="other")
    copy = {"Bucket": "other", "Key": "copy", "CopySource": {**B, "Key": key}}
    assert refusal(s3.copy_object, **copy, CopySourceIfMatch='"other"') == "PreconditionFailed"
    s3.copy_object(**copy, CopySourceIfMatch=etag)
    assert read(server, "copy", Bucket="other") == b"0123456789"

    batch = {"Objects": [{"Key": "direct"}, {"Key": "missing"}, {"Key": "../other/copy"}]}
    answer = s3.delete_objects(**B, Delete=batch)
    assert [item["Key"] for item in answer["Deleted"]] == ["direct", "missing"]
    assert [item["Key"] for item in answer["Errors"]] == ["../other/copy"]
    s3.delete_object(**B, Key=key)
    assert not list(folder_of(server).iterdir())
    assert read(server, "copy", Bucket="other") == b"0123456789"


def test_a_key_that_ends_in_a_slash_is_a_folder(server):
    s3 = server.s3
    s3.put_object(**B, Key="a/b/")
    assert (folder_of(server) / "a/b").is_dir()
    assert read(server, "a/b/") == b""
    listed = s3.list_objects_v2(**B, Prefix="a/b/", Delimiter="/")["Contents"]
    assert [(item["Key"], item["Size"]) for item in listed] == [("a/b/", 0)]
    assert refusal(s3.put_object, Key="c/", Body=b"bytes") == "InvalidRequest"
    assert refusal(s3.put_object, Key="a", Body=b"bytes") == "InvalidRequest"
    s3.put_object(**B, Key="a/b/file")
    s3.delete_object(**B, Key="a/b/")
    assert files_in(folder_of(server)) == {"a/b/file": b""}
    s3.put_object(**B, Key="d/")
    s3.delete_object(**B, Key="d/")
    assert not (folder_of(server) / "d").exists()


@pytest.mark.parametrize("operation", ["list_objects", "list_objects_v2"])
def test_listing_pages(server, operation):
    keys = ["a-1", "a.1", "a/1", "a/2/3", "a0", "b +%/1", "b +%/2", "é"]
    for key in keys:
        write(folder_of(server) / key, "")

    def listed(**arguments):
        paginator = server.s3.get_paginator(operation)
        pages = paginator.paginate(**B, **arguments, PaginationConfig={"PageSize": 1})
        items = (page.get("Contents") or page.get("CommonPrefixes", []) for page in pages)
        return [item.get("Key") or item["Prefix"] for page in items for item in page]

    assert listed() == keys
    assert listed(Delimiter="/") == ["a-1", "a.1", "a/", "a0", "b +%/", "é"]
    assert listed(Prefix="a/", Delimiter="/") == ["a/1", "a/2/"]
    assert listed(Prefix="../") == []


def test_one_conditional_writer_wins(server):
    def winners(**condition):
        def attempt(number):
            try:
                return server.s3.put_object(**B, Key="lock", Body=b"%d" % number, **condition)
            except ClientError as error:
                assert error.response["Error"]["Code"] == "PreconditionFailed"

        with ThreadPoolExecutor(8) as pool:
            return [answer["ETag"] for answer in pool.map(attempt, range(8)) if answer]

    (first,) = winners(IfNoneMatch="*")
    (second,) = winners(IfMatch=first)
    assert server.s3.head_object(**B, Key="lock")["ETag"] == second
    assert refusal(server.s3.put_object, Key="no/such", IfMatch=first) == "NoSuchKey"
    assert os.listdir(folder_of(server)) == ["lock"]


def test_checksums_are_verified_before_anything_is_stored(server):
    data = b"123456789"
    checksums = {
        "content-md5": hashlib.md5(data).digest(),
        "x-amz-checksum-sha1": hashlib.sha1(data).digest(),
        "x-amz-checksum-sha256": hashlib.sha256(data).digest(),
        "x-amz-checksum-crc32": bytes.fromhex("cbf43926"),
        "x-amz-checksum-crc32c": bytes.fromhex("e3069283"),
        "x-amz-checksum-crc64nvme": bytes.fromhex("ae8b14860a799888"),
    }

    def framed(name, body, end=None, length=9):
        end = end or f"0\r\n{name}:{b64(checksums[name])}\r\n\r\n"
        headers = {
            "x-amz-content-sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
            "content-encoding": "aws-chunked",
            "x-amz-decoded-content-length": str(length),
            "x-amz-trailer": name,
        }
        chunks = b"4\r\n%s\r\n5\r\n%s\r\n" % (body[:4], body[4:]) + end.encode()
        return send(server, "PUT", "/spotter/a", chunks, headers)

    def plain(name, body):
        return send(server, "PUT", "/spotter/a", body, {name: b64(checksums[name])})

    for name in checksums:
        for put in [plain] if name == "content-md5" else [plain, framed]:
            write(folder_of(server) / "a", "old")
            assert "<Code>BadDigest<" in put(name, b"123456780")[1]
            assert files_in(folder_of(server)) == {"a": b"old"}
            assert put(name, data)[0] == 200
            assert files_in(folder_of(server)) == {"a": data}

    write(folder_of(server) / "a", "old")
    assert "<Code>BadDigest<" in framed(name, data, end="0\r\n\r\n")[1]
    assert "<Code>IncompleteBody<" in framed(name, data, end="0\r\n")[1]
    assert "<Code>IncompleteBody<" in framed(name, data, length=10)[1]
    assert "<Code>EntityTooLarge<" in framed(name, data, length=(5 << 30) + 1)[1]
    assert "not valid aws-chunked" in framed(name, data, end="zz\r\n")[1]
    assert files_in(folder_of(server)) == {"a": b"old"}


def test_an_upload_in_parts_outlives_the_server(server):
    s3 = server.s3
    s3.put_object(**B, Key="source", Body=b"..two..")
    upload = {**B, "Key": "a/b", "UploadId": s3.create_multipart_upload(**B, Key="a/b")["UploadId"]}
    third = s3.upload_part(**upload, PartNumber=3, Body=b"three")
    replaced = s3.upload_part(**upload, PartNumber=1, Body=b"old")
    server.kill()
    server.start()
    s3 = server.client("s3")
    first = s3.upload_part(**upload, PartNumber=1, Body=b"one")
    second = s3.upload_part_copy(
        **upload, PartNumber=2, CopySource="spotter/source", CopySourceRange="bytes=2-4"
    )["CopyPartResult"]
    pages = s3.get_paginator("list_parts").paginate(**upload, PaginationConfig={"PageSize": 2})
    assert [[part["Size"] for part in page["Parts"]] for page in pages] == [[3, 3], [5]]
    assert refusal(s3.upload_part, **upload | {"Key": "c"}, PartNumber=1) == "NoSuchUpload"
    assert refusal(s3.upload_part, **upload, PartNumber=10001) == "InvalidArgument"

    pieces = [b"one", b"two", b"three"]
    parts = [
        {"PartNumber": n + 1, "ETag": answer["ETag"], "ChecksumCRC32": crc32(pieces[n])}
        for n, answer in enumerate([first, second, third])
    ]

    def complete(listed=parts, **arguments):
        return s3.complete_multipart_upload(**upload | arguments, MultipartUpload={"Parts": listed})

    for listed, code in [
        ([parts[0] | {"ETag": replaced["ETag"]}], "InvalidPart"),
        ([parts[0] | {"ChecksumCRC32": crc32(b"old")}], "InvalidPart"),
        ([parts[0] | {"PartNumber": 4}], "InvalidPart"),
        (parts[::-1], "InvalidPartOrder"),
        ([], "MalformedXML"),
    ]:
        assert refusal(complete, listed=listed) == code
    whole = crc32(b"onetwothree")
    assert refusal(complete, ChecksumCRC32=crc32(b"other")) == "BadDigest"
    assert refusal(complete, ChecksumCRC32=whole, ChecksumType="COMPOSITE") == "BadDigest"
    assert refusal(complete, MpuObjectSize=12) == "InvalidRequest"
    assert os.listdir(folder_of(server)) == ["source"]

    composite = crc32(b"".join(base64.b64decode(part["ChecksumCRC32"]) for part in parts))
    etag = complete(ChecksumCRC32=f"{composite}-3")["ETag"]
    assert read(server, "a/b", IfMatch=etag) == b"onetwothree"
    assert complete()["ETag"] == etag
    assert "Uploads" not in s3.list_multipart_uploads(**B)
    kept = files_in(server.spotter.home / "store/.uploads")
    assert list(kept) == [f"{upload['UploadId']}/upload.json"]


def test_a_part_that_is_sent_again_keeps_its_etag(server):
    s3 = server.s3
    upload = {**B, "Key": "a", "UploadId": s3.create_multipart_upload(**B, Key="a")["UploadId"]}

    def etag_of(body):
        return s3.upload_part(**upload, PartNumber=1, Body=body)["ETag"]

    with ThreadPoolExecutor(8) as pool:
        (first,) = set(pool.map(etag_of, [b"one"] * 8))
    other = etag_of(b"two")
    assert first != other == etag_of(b"two")
    parts = {"Parts": [{"PartNumber": 1, "ETag": other}]}
    s3.complete_multipart_upload(**upload, MultipartUpload=parts)
    assert read(server, "a") == b"two"


CONTENT = {
    "Metadata": {"epoch": "7", "empty": "", "odd": ":a, %41+b"},
    "ContentType": "text/csv; charset=utf-8",
    "ContentEncoding": "identity",
    "ContentLanguage": "fr",
    "ContentDisposition": 'attachment; filename="a b.csv"',
    "CacheControl": "no-store",
}
ENCRYPTION = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "alias/ours"}
BARE = {"Metadata": {}, "ContentType": "binary/octet-stream"}


def metadata_in(answer):
    return {name: answer[name] for name in CONTENT | ENCRYPTION if name in answer}


def test_an_object_keeps_its_metadata(server):
    s3 = server.s3

    def kept(key):
        return metadata_in(s3.head_object(**B, Key=key))

    answer = s3.put_object(**B, Key="a", Body=b"1", **CONTENT, **ENCRYPTION)
    assert metadata_in(answer) == ENCRYPTION
    in_parts = TransferConfig(multipart_threshold=1)
    s3.upload_fileobj(io.BytesIO(b"1"), "spotter", "parts", CONTENT | ENCRYPTION, Config=in_parts)
    s3.copy_object(**B, Key="copy", CopySource="spotter/a", ContentType="ignored")
    replace = {"MetadataDirective": "REPLACE", "Metadata": {"new": "1"}}
    s3.copy_object(**B, Key="replaced", CopySource="spotter/a", **replace)
    assert kept("a") == kept("parts") == CONTENT | ENCRYPTION
    assert kept("copy") == CONTENT
    assert kept("replaced") == BARE | {"Metadata": {"new": "1"}}
    overridden = s3.get_object(**B, Key="copy", Range="bytes=0-0", ResponseContentType="a/b")
    assert metadata_in(overridden) == CONTENT | {"ContentType": "a/b"}
    assert files_in(folder_of(server)) == dict.fromkeys(["a", "parts", "copy", "replaced"], b"1")

    largest = {"k": "v" * 2047}
    s3.put_object(**B, Key="a", Metadata=largest)
    assert refusal(s3.put_object, Key="a", Metadata=largest | {"x": ""}) == "MetadataTooLarge"
    assert refusal(s3.create_multipart_upload, Key="a", ContentType="x" * 4000) == (
        "MetadataTooLarge"
    )
    assert kept("a") == BARE | {"Metadata": largest}
    send(server, "PUT", "/spotter/a", b"", {"content-encoding": "gzip, aws-chunked"})
    assert kept("a") == BARE | {"ContentEncoding": "gzip"}

    # boto3 would refuse the new bytes if they came with the old checksum.
    (folder_of(server) / "copy").write_bytes(b"edited in place")
    assert (read(server, "copy"), kept("copy")) == (b"edited in place", BARE)
    os.setxattr(folder_of(server) / "copy", "user.spotter", b"2 of a later release")
    assert "newer Spotter" in send(server, "GET", "/spotter/copy")[1]


def checksums_in(answer):
    return {name: value for name, value in answer.items() if name.startswith("Checksum")}


def test_an_object_keeps_its_checksum(server):
    s3 = server.s3

    def kept(key, **arguments):
        return checksums_in(s3.head_object(**B, Key=key, ChecksumMode="ENABLED", **arguments))

    full = {"ChecksumType": "FULL_OBJECT"}
    crc = full | {"ChecksumCRC32": crc32(b"onetwo")}
    sha = full | {"ChecksumSHA256": b64(hashlib.sha256(b"onetwo").digest())}
    assert checksums_in(s3.put_object(**B, Key="a", Body=b"onetwo")) == crc == kept("a")
    assert kept("a", Range="bytes=0-1") == {} == checksums_in(s3.head_object(**B, Key="a"))
    attributes = s3.get_object_attributes(**B, Key="a", ObjectAttributes=["Checksum", "ObjectSize"])
    assert (attributes["Checksum"], attributes["ObjectSize"]) == (crc, 6)
    copied = s3.copy_object(**B, Key="b", CopySource="spotter/a", ChecksumAlgorithm="SHA256")
    assert checksums_in(copied["CopyObjectResult"]) == sha == kept("b")

    of_parts = [crc32(b"one"), crc32(b"two")]
    joined = crc32(b"".join(map(base64.b64decode, of_parts)))
    composite = {"ChecksumType": "COMPOSITE", "ChecksumCRC32": f"{joined}-2"}
    for asked, expected in [(full, crc), ({}, composite)]:
        begun = s3.create_multipart_upload(**B, Key="c", ChecksumAlgorithm="CRC32", **asked)
        assert begun["ChecksumType"] == expected["ChecksumType"]
        upload = {**B, "Key": "c", "UploadId": begun["UploadId"]}
        s3.upload_part(**upload, PartNumber=1, Body=b"one")
        s3.upload_part_copy(
            **upload, PartNumber=2, CopySource="spotter/a", CopySourceRange="bytes=3-5"
        )
        listed = s3.list_parts(**upload)["Parts"]
        assert [part["ChecksumCRC32"] for part in listed] == of_parts
        parts = {
            "Parts": [{name: part[name] for name in ("PartNumber", "ETag")} for part in listed]
        }
        for _ in range(2):
            answer = s3.complete_multipart_upload(**upload, MultipartUpload=parts)
            assert checksums_in(answer) == expected == kept("c")
        assert read(server, "c") == b"onetwo"
    s3.copy_object(**B, Key="d", CopySource="spotter/c")
    assert kept("d") == crc
    assert refusal(s3.create_multipart_upload, Key="c", ChecksumAlgorithm="SHA1", **full) == (
        "InvalidRequest"
    )


def test_a_slow_completion_keeps_its_clients_waiting(server):
    name = server.s3.create_multipart_upload(**B, Key="a")["UploadId"]
    upload = {**B, "Key": "a", "UploadId": name}
    etag = server.s3.upload_part(**upload, PartNumber=1, Body=b"one")["ETag"]
    parts = {"Parts": [{"PartNumber": 1, "ETag": etag}]}
    busy = os.open(server.spotter.home / "store/.uploads" / name, os.O_RDONLY)
    fcntl.flock(busy, fcntl.LOCK_EX)
    with ThreadPoolExecutor(1) as pool:
        try:
            done = pool.submit(server.s3.complete_multipart_upload, **upload, MultipartUpload=parts)
            other = ask(
                server, "POST", f"/spotter/b?uploadId={name}", b"<CompleteMultipartUpload/>"
            )
            assert (other.status, other.read(1)) == (200, b" ")
        finally:
            os.close(busy)
    assert other.read().lstrip().startswith(b"<Error><Code>NoSuchUpload<")
    assert read(server, "a", IfMatch=done.result()["ETag"]) == b"one"


def test_unfinished_uploads_are_listed_aborted_and_expired(server):
    s3, folder = server.s3, server.spotter.home / "store/.uploads"
    keys = ["a/1", "a/1", "a/2", "b"]
    uploads = sorted((key, s3.create_multipart_upload(**B, Key=key)["UploadId"]) for key in keys)

    def listed(**arguments):
        paginator = s3.get_paginator("list_multipart_uploads")
        pages = paginator.paginate(**B, **arguments, PaginationConfig={"PageSize": 1})
        return [(item["Key"], item["UploadId"]) for page in pages for item in page["Uploads"]]

    assert listed(Prefix="a/") == uploads[:3]
    aborted = {"Key": uploads[0][0], "UploadId": uploads[0][1]}
    s3.upload_part(**B, **aborted, PartNumber=1, Body=b"part")
    s3.abort_multipart_upload(**B, **aborted)
    assert refusal(s3.upload_part, **aborted, PartNumber=2) == "NoSuchUpload"
    assert refusal(s3.abort_multipart_upload, Key="b", UploadId="../spotter") == "NoSuchUpload"
    for (_, name), days in zip(uploads[1:3], [8, 6], strict=True):
        os.utime(folder / name, (0, time.time() - days * 86400))
    assert listed() == uploads[2:]
    assert set(os.listdir(folder)) == {name for _, name in uploads[2:]}


def test_what_is_not_understood_changes_nothing(server):
    s3 = server.s3
    s3.put_object(**B, Key="a", Body=b"kept")
    versioned = {"Objects": [{"Key": "a", "VersionId": "1"}]}
    for call, arguments in [
        (s3.put_object_acl, {"Key": "a", "ACL": "private"}),
        (s3.put_object_tagging, {"Key": "a", "Tagging": {"TagSet": []}}),
        (s3.delete_object_tagging, {"Key": "a"}),
        (s3.delete_object, {"Key": "a", "VersionId": "1"}),
        (s3.delete_object, {"Key": "a", "IfMatch": '"other"'}),
        (s3.delete_objects, {"Delete": versioned}),
        (s3.get_object, {"Key": "a", "PartNumber": 1}),
        (s3.put_object, {"Key": "a", "WriteOffsetBytes": 4}),
        (s3.put_object, {"Key": "a", "SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}),
        (s3.put_object, {"Key": "a", "ObjectLockLegalHoldStatus": "ON"}),
        (s3.delete_bucket_policy, {}),
        (s3.list_object_versions, {}),
    ]:
        assert refusal(call, **arguments) == "NotImplemented"
    assert send(server, "PUT", "/spotter/a?partNumber=1")[0] == 501
    assert send(server, "PUT", "/spotter/a", b"", {"x-amz-checksum-unheard-of": "AA=="})[0] == 501
    assert files_in(folder_of(server)) == {"a": b"kept"}


def test_no_name_leaves_its_folder(server, tmp_path):
    outside = write(tmp_path / "outside/file", "outside").parent
    (folder_of(server) / "link").symlink_to(outside)
    (folder_of(server) / "file").symlink_to(outside / "file")
    up = "%2F".join([".."] * 3)
    for key in (
        f"{up}/outside/file",
        "a/../b",
        "/a",
        "a//b",
        "link/file",
        "a%00b",
        "%FF",
        "x" * 256,
    ):
        for method in ("GET", "PUT"):
            assert send(server, method, f"/spotter/{key}")[0] in (400, 404)
        send(server, "DELETE", f"/spotter/{key}")
        source = {"x-amz-copy-source": f"/spotter/{key}"}
        assert send(server, "PUT", "/spotter/copy", b"", source)[0] in (400, 404)
    assert "InvalidBucketName" in send(server, "GET", "/..%2F..%2Foutside/file")[1]
    assert refusal(server.s3.get_object, Key="file") == "NoSuchKey"
    for prefix in ("", "link/"):
        assert server.s3.list_objects_v2(**B, Prefix=prefix)["KeyCount"] == 0
    assert files_in(outside) == {"file": b"outside"}
    assert sorted(os.listdir(folder_of(server))) == ["file", "link"]


def test_our_mirror_reaches_one_store_by_s3_and_directly(server, spotter):
    """What a job stored directly, a node restores over S3, and the other way round."""
    direct = {"SPOTTER_EMBEDDED_STORE": str(spotter.home / "store")}
    source, uri = spotter.work / "source", "s3://spotter/run/checkpoints"
    write(source / "small/a b+c.txt", "small")
    for seed, (writer, reader) in enumerate([(server.env, direct), (direct, server.env)]):
        (source / "large.bin").write_bytes(random.Random(seed).randbytes(17 * MIB))
        spotter("sync", "--once", source, uri, env=writer)
        spotter("restore", uri, f"copy-{seed}", env=reader)
        assert files_in(spotter.work / f"copy-{seed}") == files_in(source)
        assert read(server, "run/checkpoints/large.bin") == (source / "large.bin").read_bytes()
    for env in (server.env, direct):
        refused = spotter("sync", "--once", source, "s3://missing/run", env=env, code=None)
        assert refused.returncode != 0 and "does not exist" in refused.stderr


class Repeated(io.RawIOBase):
    """`count` copies of a block, as a file."""

    def __init__(self, block, count):
        self.block, self.size, self.position = block, len(block) * count, 0

    def readable(self):
        return True

    def seekable(self):
        return True

    def seek(self, offset, whence=os.SEEK_SET):
        self.position = offset + [0, self.position, self.size][whence]
        return self.position

    def read(self, size=-1):
        start = self.position % len(self.block)
        data = self.block[start : start + size] if self.position < self.size else b""
        self.position += len(data)
        return data


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.timeout(900)
def test_a_5_gib_upload_keeps_the_server_under_64_mib(spotter):
    spotter.prefix = [RELEASE_BINARY]
    server = Serving(spotter)
    block = random.Random(1).randbytes(8 * MIB)
    try:
        server.s3.upload_fileobj(Repeated(block, 640), "spotter", "large")
        body = server.s3.get_object(**B, Key="large")["Body"]
        assert sum(piece == block for piece in body.iter_chunks(len(block))) == 640
        server.s3.delete_object(**B, Key="large")
        server.s3.put_object(**B, Key="large", Body=Repeated(block, 32))
        status = Path(f"/proc/{server.child.pid}/status").read_text()
        peak_kib = int(status.split("VmHWM:")[1].split()[0])
        print(f"the server's peak: {peak_kib} KiB")
        assert peak_kib < 64 * 1024
    finally:
        shutil.rmtree(spotter.home / "store")
    server.stop()
