"""Reading from S3 in ways that need a server to misbehave. test_s3_stores.py has real ones."""

import random
import subprocess
import threading
import time
from contextlib import ExitStack
from datetime import datetime
from email.utils import formatdate

import pytest
from harness import DEADLINE_S, write
from loopback import Reply, Service, flipped, make_certificate, read_only_bucket, refusal, sealed

DATA = random.Random(1).randbytes(600_000)


class Bucket:
    """Holds one file. `fault` may replace or spoil the reply to any request."""

    def __init__(self, spotter, stack):
        self.spotter = sealed(spotter)
        self.stack = stack
        self.objects = {"run/a b.bin": DATA}
        self.honest = read_only_bucket(self.objects)
        self.fault = lambda request, reply: reply
        self.unfired = []
        spotter.env |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
        self.serve()

    def serve(self, certificate=None):
        self.service = self.stack.enter_context(Service(self.respond, certificate))
        self.spotter.env["AWS_ENDPOINT_URL"] = self.service.url

    def respond(self, request):
        if "authorization" in request.headers and not request.signed_with("secret"):
            return refusal(403, "SignatureDoesNotMatch")
        return self.fault(request, self.honest(request))

    def spoil(self, suffix, *faults):
        """Applies each fault to one request whose path ends in `suffix`."""
        waiting = list(faults)
        self.unfired.append(waiting)
        self.fault = lambda request, reply: (
            waiting.pop(0)(reply) if waiting and request.path.endswith(suffix) else reply
        )

    def restore(self, **env):
        self.spotter("restore", "s3://data/run", "out", env=env)
        assert (self.spotter.work / "out/a b.bin").read_bytes() == self.objects["run/a b.bin"]
        assert not any(self.unfired), "a fault never came to pass"

    def failure(self, **env):
        result = self.spotter("restore", "s3://data/run", "out", env=env, code=None)
        assert result.returncode in (1, 2), result.stderr
        assert not (self.spotter.work / "out/a b.bin").exists()
        return result.stderr

    def downloads(self):
        return [request for request in self.service.requests if request.path.endswith(".bin")]


@pytest.fixture
def bucket(spotter):
    with ExitStack() as stack:
        yield Bucket(spotter, stack)


def cut(at, **more):
    return lambda reply: Reply(reply.status, reply.body, reply.headers, at, **more)


def test_errors_and_broken_listings_inside_a_200_are_retried(bucket):
    bucket.spoil(
        "/data",
        lambda _: refusal(200, "InternalError"),
        lambda reply: Reply(200, reply.body[:-30]),
        lambda _: refusal(503, "SlowDown"),
        lambda _: Reply(0),
    )
    bucket.restore()


def test_a_listing_that_names_no_next_page_is_not_believed(bucket):
    page = b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"
    bucket.fault = lambda request, reply: Reply(200, page) if request.query else reply
    assert "the listing is cut short" in bucket.failure()


def test_a_cut_or_stalled_download_goes_on_where_it_stopped(bucket):
    bucket.spoil(".bin", cut(0), cut(1000), cut(300_000, stall=True))
    bucket.restore()
    ranges = [request.headers.get("range") for request in bucket.downloads()]
    assert ranges == [None, None, "bytes=1000-", "bytes=301000-"]


@pytest.mark.parametrize("conditions", ["kept", "ignored"])
def test_a_resumed_download_never_mixes_two_versions(bucket, conditions):
    def fault(request, reply):
        if request.path.endswith(".bin") and len(bucket.downloads()) == 1:
            bucket.objects["run/a b.bin"] = DATA[::-1]
            return cut(1000)(reply)
        if conditions == "ignored":
            request.headers.pop("if-match", None)
        return bucket.honest(request)

    bucket.fault = fault
    bucket.restore()
    assert "range" not in bucket.downloads()[-1].headers


def test_a_flipped_bit_is_named(bucket):
    bucket.fault = lambda request, reply: (
        Reply(200, flipped(reply.body), reply.headers) if reply.body == DATA else reply
    )
    assert "s3://data/run/a b.bin: the download is corrupt: its MD5" in bucket.failure()


def test_etags_that_only_look_like_md5_can_be_ignored(bucket):
    def fault(request, reply):
        etag = bucket.honest(request).headers.get("etag")
        return Reply(200, DATA, {"etag": etag}) if etag else reply

    bucket.objects["run/a b.bin"] = flipped(DATA)
    bucket.fault = fault
    assert "AWS_RESPONSE_CHECKSUM_VALIDATION=when_required" in bucket.failure()
    env = {"AWS_RESPONSE_CHECKSUM_VALIDATION": "when_required"}
    bucket.spotter("restore", "s3://data/run", "out", env=env)
    assert (bucket.spotter.work / "out/a b.bin").read_bytes() == DATA


@pytest.mark.parametrize(
    "answer",
    [
        refusal(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-north-1"}),
        refusal(400, "AuthorizationHeaderMalformed", more="<Region>eu-north-1</Region>"),
    ],
)
def test_the_buckets_region_is_learnt_once(bucket, answer):
    bucket.fault = lambda request, reply: reply if request.scope[2] == "eu-north-1" else answer
    bucket.restore()
    assert [request.scope[2] for request in bucket.service.requests].count("us-east-1") == 1


def signed_at(text):
    return datetime.strptime(text, "%Y%m%dT%H%M%S%z").timestamp()


def test_a_wrong_clock_is_corrected(bucket):
    def fault(request, reply):
        now = time.time() + 3 * 3600
        signed = signed_at(request.headers["x-amz-date"])
        late = refusal(403, "RequestTimeTooSkewed", {"date": formatdate(now, usegmt=True)})
        return late if abs(now - signed) > 900 else reply

    bucket.fault = fault
    bucket.restore()
    first, *later = (request.headers["x-amz-date"] for request in bucket.service.requests)
    hours = {round((signed_at(text) - signed_at(first)) / 3600) for text in later}
    assert hours == {3}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (refusal(404, "NoSuchBucket"), "the bucket data does not exist at 127.0.0.1"),
        (refusal(403, "AccessDenied"), "came from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        (refusal(400, "ExpiredToken"), "renew the credentials"),
        (refusal(301, "PermanentRedirect"), "set AWS_REGION"),
        (Reply(404, b"<html>Not here"), "not that of an S3 store (HTTP 404); check the endpoint"),
    ],
)
def test_refusals_give_cause_and_fix(bucket, answer, words):
    bucket.fault = lambda *_: answer
    assert words in bucket.failure()


def test_a_public_bucket_needs_no_credentials(bucket):
    bucket.restore(AWS_ACCESS_KEY_ID="", AWS_NO_SIGN_REQUEST="true")
    assert not any("authorization" in request.headers for request in bucket.service.requests)


def test_the_bucket_can_be_in_the_host_name(bucket):
    config = f"""
        [default]
        endpoint_url = http://localhost:{bucket.service.port}
        s3 =
          addressing_style = virtual
        """
    write(bucket.spotter.folder / "user/.aws/config", config)
    bucket.restore(AWS_ENDPOINT_URL="")
    (request,) = bucket.downloads()
    assert request.headers["host"] == f"data.localhost:{bucket.service.port}"
    assert request.target == "/run/a%20b.bin"


def test_tls_trusts_only_the_named_authority_and_ignores_the_images_settings(bucket, tmp_path):
    certificate = str(make_certificate(tmp_path / "right.pem"))
    bucket.serve(certificate)
    assert "set AWS_CA_BUNDLE" in bucket.failure()
    assert "cannot trust" in bucket.failure(AWS_CA_BUNDLE="missing.pem")
    only_fips = """
        openssl_conf = start
        [start]
        alg_section = algorithms
        [algorithms]
        default_properties = fips=yes
        """
    settings = str(write(tmp_path / "openssl.cnf", only_fips))
    bucket.restore(SSL_CERT_FILE=certificate, OPENSSL_CONF=settings)


def test_certificates_are_read_again_only_when_their_file_has_new_ones(bucket, tmp_path):
    right, other = (make_certificate(tmp_path / name) for name in ("right.pem", "other.pem"))
    bucket.serve(right)
    bucket.service.socket.context.num_tickets = 0  # a resumed session shows no certificate
    bundle = tmp_path / "bundle.pem"

    def after_the_listing(change):
        def hang_up(reply):
            change()
            return Reply(reply.status, reply.body, reply.headers | {"connection": "close"})

        bundle.write_bytes(right.read_bytes())
        bucket.spoil("/data", hang_up)
        return str(bundle)

    distrust = after_the_listing(lambda: other.rename(bundle))
    assert "cannot trust 127.0.0.1" in bucket.failure(AWS_CA_BUNDLE=distrust)
    for change in (bundle.unlink, lambda: bundle.write_text("-----BEGIN")):
        bucket.restore(AWS_CA_BUNDLE=after_the_listing(change))
        (bucket.spotter.work / "out/a b.bin").unlink()
    assert f"{bundle} is no readable file of PEM" in bucket.failure(AWS_CA_BUNDLE=str(bundle))


def test_a_folder_of_certificates_is_trusted(bucket, tmp_path):
    (folder := tmp_path / "certs").mkdir()
    bucket.serve(make_certificate(folder / "right.pem"))
    subprocess.run(["openssl", "rehash", folder], check=True)
    bucket.restore(SSL_CERT_DIR=str(folder))


def test_a_proxy_that_speaks_tls_must_be_trusted(bucket, tmp_path):
    certificate = str(make_certificate(tmp_path / "right.pem"))
    bucket.serve(certificate)
    env = {
        "http_proxy": bucket.service.url,
        "no_proxy": "",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    }
    assert "cannot trust" in bucket.failure(**env)
    bucket.restore(**env, AWS_CA_BUNDLE=certificate)


def test_tiny_files_far_away_come_many_at_once(bucket):
    width = 24
    bucket.objects |= {f"run/{number}.txt": b"tiny" for number in range(width * 16)}
    crowd = threading.Barrier(width, timeout=DEADLINE_S)
    connections = set()

    def far_away(request, reply):
        if not request.path.endswith(".txt"):
            time.sleep(0.02)
        elif threading.current_thread() not in connections:
            connections.add(threading.current_thread())
            if len(connections) <= width:
                crowd.wait()
        return reply

    bucket.fault = far_away
    bucket.restore()
    assert len(list((bucket.spotter.work / "out").glob("*.txt"))) == width * 16
    assert not crowd.broken


def test_tls_checks_the_host_name(bucket, tmp_path):
    certificate = str(make_certificate(tmp_path / "other.pem", "DNS:other.test"))
    bucket.serve(certificate)
    assert "cannot trust 127.0.0.1" in bucket.failure(AWS_CA_BUNDLE=certificate)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_a_proxy_carries_http(bucket, variable):
    env = {variable: bucket.service.url, "no_proxy": "", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    bucket.restore(**env)
    assert bucket.downloads()[0].target == "http://127.0.0.1:1/data/run/a%20b.bin"


def test_a_proxy_tunnels_https(bucket, tmp_path):
    proxy = bucket.service
    certificate = str(make_certificate(tmp_path / "right.pem"))
    bucket.serve(certificate)
    bucket.restore(https_proxy=proxy.url, no_proxy="", AWS_CA_BUNDLE=certificate)
    assert {request.method for request in proxy.requests} == {"CONNECT"}


def test_an_endpoint_that_is_down_is_named(bucket):
    write(bucket.spotter.work / "in/a", "a")
    args = ["sync", "--once", "--upload-timeout", "300ms", "in", "s3://data/run"]
    result = bucket.spotter(*args, env={"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, code=None)
    assert result.returncode in (1, 2)
    assert "cannot reach 127.0.0.1:1" in result.stderr
    assert "check the network and AWS_ENDPOINT_URL" in result.stderr
