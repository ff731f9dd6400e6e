"""Small HTTP servers on loopback: stand-ins for AWS, and a proxy that breaks things on demand."""

import hashlib
import http.client
import select
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


@dataclass
class Request:
    method: str
    target: str
    headers: dict  # with names in lower case
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def scope(self):
        """The access key, day, region and service that it is signed for."""
        return self._signed("Credential").split("/")[:4]

    def signed_with(self, secret):
        """Whether botocore arrives at the same signature."""
        key, _, region, service = self.scope
        url = urlsplit(self.target)._replace(scheme="http", netloc=self.headers["host"]).geturl()
        headers = {name: self.headers[name] for name in self._signed("SignedHeaders").split(";")}
        request = AWSRequest(self.method, url, headers, self.body)
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(
            Credentials(key, secret), service, region
        )
        text = signer.string_to_sign(request, signer.canonical_request(request))
        return signer.signature(text, request) == self._signed("Signature")

    def _signed(self, name):
        return self.headers["authorization"].split(f"{name}=")[1].split(",")[0]


@dataclass
class Reply:
    status: int = 200  # 0 hangs up without a word
    body: bytes = b""
    headers: dict = field(default_factory=dict)  # with names in lower case
    cut_at: int | None = None  # hang up after this much of the body
    stall: bool = False  # and before that, wait for the client to leave


def refusal(status, code, headers=None, more=""):
    body = f"<Error><Code>{code}</Code><Message>Told to say {code}.</Message>{more}</Error>"
    return Reply(status, body.encode(), headers or {})


def flipped(data):
    at = len(data) // 2
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, self.path, headers, body)
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if reply.status:
            self.send_response_only(reply.status)
            usual = {"date": self.date_time_string(), "content-length": len(reply.body)}
            for name, value in (usual | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body[: reply.cut_at])
        if reply.stall:
            self.rfile.read(1)
        self.close_connection = not reply.status or reply.cut_at is not None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def do_CONNECT(self):
        """Tunnels to the port on loopback, whatever the host."""
        self.server.requests.append(Request("CONNECT", self.path, {}, b""))
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        self.close_connection = True


class Service(ThreadingHTTPServer):
    """Answers each Request with the Reply of `respond`, and keeps them in `requests`."""

    request_queue_size = 64

    def __init__(self, respond, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond = respond
        self.requests = []
        self.port = self.server_address[1]
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def make_certificate(path, names="IP:127.0.0.1"):
    """Writes a key and its self-signed certificate to one file."""
    argv = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    argv += ["-nodes", "-subj", "/CN=test", "-addext", f"subjectAltName={names}", "-keyout", "-"]
    path.write_bytes(subprocess.run(argv, check=True, capture_output=True).stdout)
    return path


def forward_to(port):
    def respond(request):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        headers = {name: value for name, value in request.headers.items() if name != "expect"}
        try:
            connection.request(request.method, request.target, request.body, headers)
            answer = connection.getresponse()
            headers = {name.lower(): value for name, value in answer.getheaders()}
            headers.pop("transfer-encoding", None)
            return Reply(answer.status, answer.read(), headers)
        finally:
            connection.close()

    return respond


def read_only_bucket(objects):
    """Just enough of S3 to restore `objects` from the bucket `data`."""

    def etag(key):
        return f'"{hashlib.md5(objects[key]).hexdigest()}"'

    def listing(prefix):
        entries = "".join(
            f"<Contents><Key>{quote(key)}</Key><Size>{len(data)}</Size><ETag>{etag(key)}</ETag>"
            "<LastModified>2025-01-31T14:05:09.000Z</LastModified></Contents>"
            for key, data in objects.items()
            if key.startswith(prefix)
        )
        return f"<ListBucketResult><EncodingType>url</EncodingType>{entries}</ListBucketResult>"

    def respond(request):
        key = request.path.removeprefix("/data").removeprefix("/")
        if not key:
            return Reply(body=listing(request.query["prefix"]).encode())
        if key not in objects:
            return refusal(404, "NoSuchKey")
        data, headers = objects[key], {"etag": etag(key)}
        if request.headers.get("if-match", etag(key)) != etag(key):
            return refusal(412, "PreconditionFailed")
        if "range" not in request.headers:
            return Reply(200, data, headers)
        first, last = request.headers["range"].removeprefix("bytes=").split("-")
        part = data[int(first) : int(last or len(data)) + 1]
        headers["content-range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"
        return Reply(206, part, headers)

    return respond


def sealed(spotter):
    """Sends whatever is not for loopback to a closed port, should an endpoint be left unset."""
    nowhere = "http://127.0.0.1:1"
    spotter.env |= {"https_proxy": nowhere, "no_proxy": "127.0.0.1,localhost"}
    return spotter
