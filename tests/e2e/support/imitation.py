"""A bucket in memory that has the habits of one provider or another.

The habits come from the providers' documents and from their users' bug reports. None was observed.
"""

import base64
import hashlib
import hmac
import itertools
import threading
from dataclasses import dataclass
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from loopback import Reply, read_only_bucket, refusal

SECRET = "secret"
CRC = "x-amz-checksum-crc32c"


def unframed(body):
    """The bytes of an aws-chunked body, and the CRC in its trailer."""
    chunks, at = [], 0
    while size := int(body[at : (end := body.index(b"\r\n", at))], 16):
        chunks.append(body[end + 2 : end + 2 + size])
        at = end + size + 4
    return b"".join(chunks), body[end:].split(b":")[1].strip().decode()


def etag_of(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def document(root, **fields):
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return Reply(body=f"<{root}>{inner}</{root}>".encode())


@dataclass
class Upload:
    with_crc: bool
    parts: dict


class Standard:
    """Follows Amazon's documents. It holds the bucket `data`."""

    def __init__(self):
        self.objects = {}
        self.generations = {}
        self.uploads = {}
        self.numbers = itertools.count(1000)
        self.lock = threading.Lock()
        self.refused = []
        self.reader = read_only_bucket(self.objects)

    def __call__(self, request):
        with self.lock:
            reply = self.check_request(request) or self.answer(request)
            if reply.status >= 400 and request.method in ("PUT", "POST"):
                self.refused.append(request)
            return reply

    def check_request(self, request):
        """Returns a refusal or None, as does `check_condition`."""
        return None if request.signed_with(SECRET) else refusal(403, "SignatureDoesNotMatch")

    def check_condition(self, headers, key):
        if "if-match" in headers and key not in self.objects:
            return refusal(404, "NoSuchKey")
        if "if-match" in headers and not self.matches(headers["if-match"], self.objects[key]):
            return refusal(412, "PreconditionFailed")
        if "if-none-match" in headers and key in self.objects:
            return refusal(412, "PreconditionFailed")
        return None

    def matches(self, wanted, data):
        return wanted.strip('"') == etag_of(data).strip('"')

    def content(self, request):
        """The bytes of an upload, and the headers that echo their checksum."""
        if "x-amz-trailer" not in request.headers:
            return request.body, {}
        data, crc = unframed(request.body)
        return data, {CRC: crc}

    def describe(self, key):
        return {"etag": etag_of(self.objects[key])}

    def keep(self, key, data):
        self.objects[key] = data
        self.generations[key] = next(self.numbers)

    def answer(self, request):
        key = request.path.removeprefix("/data").removeprefix("/")
        if "uploads" in request.query:
            return self.begin(request) if key else document("ListMultipartUploadsResult")
        if "uploadId" in request.query:
            return self.continue_upload(request, key)
        if "delete" in request.query:
            for named in ElementTree.fromstring(request.body).iter("Key"):
                self.objects.pop(named.text, None)
            return document("DeleteResult")
        if request.method == "DELETE":
            self.objects.pop(key, None)
            return Reply(204)
        if request.method == "PUT":
            return self.put(request, key)
        reply = self.reader(request)
        reply.headers |= self.describe(key) if key in self.objects else {}
        return reply

    def put(self, request, key):
        if source := request.headers.get("x-amz-copy-source"):
            self.keep(key, self.objects[unquote(source).removeprefix("/data/")])
            return document("CopyObjectResult", ETag=etag_of(self.objects[key]))
        if refused := self.check_condition(request.headers, key):
            return refused
        data, echo = self.content(request)
        if (md5 := request.headers.get("content-md5")) and (
            base64.b64decode(md5) != hashlib.md5(data).digest()
        ):
            return refusal(400, "BadDigest")
        self.keep(key, data)
        return Reply(headers=echo | self.describe(key))

    def begin(self, request):
        name = str(next(self.numbers))
        self.uploads[name] = Upload("x-amz-checksum-algorithm" in request.headers, {})
        return document("InitiateMultipartUploadResult", UploadId=name)

    def continue_upload(self, request, key):
        name = request.query["uploadId"]
        upload = self.uploads[name]
        if request.method == "PUT":
            data, echo = self.content(request)
            if upload.with_crc != bool(echo):
                return refusal(400, "InvalidRequest")
            upload.parts[int(request.query["partNumber"])] = data
            return Reply(headers=echo | {"etag": etag_of(data)})
        if request.method == "DELETE":
            del self.uploads[name]
            return Reply(204)
        if upload.with_crc != (b"ChecksumCRC32C" in request.body):
            return refusal(400, "InvalidRequest")
        del self.uploads[name]
        self.keep(key, b"".join(data for _, data in sorted(upload.parts.items())))
        return document("CompleteMultipartUploadResult", ETag=etag_of(self.objects[key]))


class Ceph(Standard):
    """Compares If-Match, quotes and all, with an ETag that has none."""

    def matches(self, wanted, data):
        return wanted == etag_of(data).strip('"')


class OldMinio(Standard):
    def check_condition(self, headers, key):
        return super().check_condition(headers, key) if key in self.objects else None


class Heedless(Standard):
    def check_condition(self, headers, key):
        return None


class Backblaze(Standard):
    def check_condition(self, headers, key):
        has_condition = "if-match" in headers or "if-none-match" in headers
        return refusal(501, "NotImplemented") if has_condition else None


class Cloudflare(Standard):
    """Takes one checksum a request, and a CRC-32C of parts but not of the whole."""

    def check_request(self, request):
        checksums = {"content-md5", "x-amz-trailer", CRC} & request.headers.keys()
        if len(checksums) > 1 or self.asks_for_whole(request):
            return refusal(400, "InvalidRequest")
        return super().check_request(request)

    def asks_for_whole(self, request):
        return request.headers.get("x-amz-checksum-type") == "FULL_OBJECT"


class LateCloudflare(Cloudflare):
    """Objects to a CRC-32C of the whole only when the upload is completed."""

    def asks_for_whole(self, request):
        return "uploadId" in request.query and super().asks_for_whole(request)


class WithoutCrcs(Standard):
    def begin(self, request):
        request.headers.pop("x-amz-checksum-algorithm", None)
        return super().begin(request)


class Unframing(WithoutCrcs):
    """Takes the aws-chunked framing for a part of the object."""

    def content(self, request):
        return request.body, {}


class Google(WithoutCrcs):
    """Takes no trailer, copies no part, and has conditions only on generations."""

    def check_request(self, request):
        families = {name.split("-")[1] for name in request.headers if name.startswith("x-")}
        if families >= {"amz", "goog"}:
            return refusal(400, "ExcessHeaderValues")
        if "x-amz-copy-source-range" in request.headers:
            return refusal(400, "NotImplemented")
        if "x-amz-trailer" in request.headers:
            return refusal(403, "SignatureDoesNotMatch")
        if "goog" not in families:
            return super().check_request(request)
        is_signed = request.headers["authorization"] == self.authorization(request)
        return None if is_signed else refusal(403, "SignatureDoesNotMatch")

    def authorization(self, request):
        headers = request.headers
        access_key, day, region, _ = request.scope
        scope = [day, region, "storage", "goog4_request"]
        names = sorted(n for n in headers if n in ("host", "content-md5") or n.startswith("x-goog"))
        lines = [request.method, quote(request.path), "", *(f"{n}:{headers[n]}" for n in names)]
        lines += ["", ";".join(names), headers["x-goog-content-sha256"]]
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        text = "\n".join(["GOOG4-HMAC-SHA256", headers["x-goog-date"], "/".join(scope), digest])
        mac = f"GOOG4{SECRET}".encode()
        for part in [*scope, text]:
            mac = hmac.digest(mac, part.encode(), "sha256")
        return (
            f"GOOG4-HMAC-SHA256 Credential={access_key}/{'/'.join(scope)}, "
            f"SignedHeaders={';'.join(names)}, Signature={mac.hex()}"
        )

    def check_condition(self, headers, key):
        generation = str(self.generations[key] if key in self.objects else 0)
        holds = headers.get("x-goog-if-generation-match", generation) == generation
        return None if holds else refusal(412, "PreconditionFailed")

    def describe(self, key):
        return super().describe(key) | {"x-goog-generation": self.generations[key]}
