"""Every source of credentials, against one stand-in for S3, STS and the two metadata services."""

import json
import threading
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl

import pytest
from harness import write
from loopback import Reply, Service, read_only_bucket, refusal, sealed

ROLES = "/latest/meta-data/iam/security-credentials/"


class Cloud:
    """Takes any access key whose secret is its name backwards, unless it has expired."""

    def __init__(self, spotter):
        self.spotter = spotter
        self.folder = spotter.folder / "user/.aws"
        self.bucket = read_only_bucket({"run/a": b"weights"})
        self.issued = 0
        self.lifetime_s = 3600
        self.expired = set()
        self.used = []
        self.assumed = []
        self.after_s3_request = lambda: None

    def issue(self):
        self.issued += 1
        key = f"issued{self.issued}"
        expiration = datetime.fromtimestamp(time.time() + self.lifetime_s, UTC).isoformat()
        names = ["AccessKeyId", "SecretAccessKey", "Token", "Expiration"]
        return dict(zip(names, [key, key[::-1], f"token/{key}=", expiration], strict=True))

    def respond(self, request):
        if request.path.startswith(("/latest", "/container")):
            return self.metadata(request)
        key = request.scope[0] if "authorization" in request.headers else None
        if key and not request.signed_with(key[::-1]):
            return refusal(403, "SignatureDoesNotMatch")
        if request.method == "POST":
            return self.sts(key, dict(parse_qsl(request.body.decode())))
        if key.startswith("issued") and request.headers["x-amz-security-token"] != f"token/{key}=":
            return refusal(400, "InvalidToken")
        if key in self.expired:
            return refusal(400, "ExpiredToken")
        self.used.append(key)
        return self.after_s3_request() or self.bucket(request)

    def sts(self, caller, form):
        self.assumed.append((caller, form))
        if form["RoleArn"] == "forbidden":
            error = refusal(403, "AccessDenied").body
            return Reply(403, b"<ErrorResponse>" + error + b"</ErrorResponse>")
        keys = self.issue()
        keys["SessionToken"] = keys.pop("Token")
        inner = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        result = f"{form['Action']}Result"
        body = f"<Response><{result}><Credentials>{inner}</Credentials></{result}></Response>"
        return Reply(body=body.encode())

    def metadata(self, request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return Reply(body=b"v2")
        if request.path == ROLES and request.headers["x-aws-ec2-metadata-token"] == "v2":
            return Reply(body=b"trainer")
        proof = request.headers.get(
            "x-aws-ec2-metadata-token", request.headers.get("authorization")
        )
        if (request.path, proof) in [(ROLES + "trainer", "v2"), ("/container", "open up")]:
            return Reply(body=json.dumps(self.issue()).encode())
        return Reply(401)

    def keys(self, key, profile="default"):
        text = f"[{profile}]\r\naws_access_key_id={key}\r\naws_secret_access_key={key[::-1]}\r\n"
        write(self.folder / "credentials", "\ufeff" + text)

    def restore(self, **env):
        """Returns the access keys that S3 took, in order."""
        self.spotter("restore", "s3://data/run", "out", env=env)
        assert (self.spotter.work / "out/a").read_bytes() == b"weights"
        return list(dict.fromkeys(self.used))

    def failure(self, **env):
        result = self.spotter("restore", "s3://data/run", "out", env=env, code=None)
        assert result.returncode in (1, 2), result.stderr
        return result.stderr


@pytest.fixture
def cloud(spotter):
    cloud = Cloud(sealed(spotter))
    with Service(cloud.respond) as service:
        cloud.url = service.url
        spotter.env["AWS_ENDPOINT_URL"] = service.url
        spotter.env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = service.url
        yield cloud


def test_the_environment_comes_before_a_profile(cloud):
    cloud.keys("file")
    assert cloud.restore(AWS_ACCESS_KEY_ID="env", AWS_SECRET_ACCESS_KEY="vne") == ["env"]


def test_a_profile_that_is_rewritten_is_taken_up_in_mid_run(cloud):
    def rotate():
        cloud.keys("new", "lab")
        cloud.expired.add("old")

    cloud.keys("old", "lab")
    cloud.after_s3_request = rotate
    assert cloud.restore(AWS_PROFILE="lab") == ["old", "new"]


LAB = "[lab]\naws_access_key_id = key\naws_secret_access_key = yek\n"


@pytest.mark.parametrize(
    "text",
    [LAB.replace("\n", "\r"), LAB.replace(" ", "\u00a0"), f"\ufeff[default]\r\n\ufeff{LAB[:-1]}"],
    ids=["cr", "pasted-from-a-page", "two-files-joined"],
)
def test_a_profile_is_read_however_it_was_saved(cloud, text):
    write(cloud.folder / "credentials", text)
    assert cloud.restore(AWS_PROFILE="lab") == ["key"]


def test_a_slip_in_a_profile_is_named(cloud):
    cloud.folder.mkdir()
    for name, data, message in [
        ("credentials", LAB.encode("utf-16"), "credentials: the text is UTF-16; save it as UTF-8"),
        ("credentials", b"[default]\n" + LAB.encode("utf-16-be"), "credentials: the text has NUL"),
        ("credentials", LAB.replace("yek", '"yek"').encode(), "profile lab are in quotes"),
        ("credentials", LAB.replace("lab", "profile lab").encode(), "its heading must be [lab]"),
        ("config", LAB.encode(), "in the config file its heading must be [profile lab]"),
    ]:
        (cloud.folder / name).write_bytes(data)
        assert message in cloud.failure(AWS_PROFILE="lab")
        (cloud.folder / name).unlink()


def test_credential_process_runs_without_a_shell(cloud):
    script = """
        #!/bin/sh
        printf '{"Version": 1, "AccessKeyId": "%s", "SecretAccessKey": "%s"}' "$1" "$2"
        """
    program = write(cloud.folder / "get keys", script)
    program.chmod(0o755)
    write(cloud.folder / "config", f'[default]\ncredential_process = "{program}" $HOME; ;EMOH$')
    assert cloud.restore() == ["$HOME;"]


def test_an_inherited_command_may_go_on_over_several_lines(cloud):
    config = """
        [DEFAULT]
        credential_process = echo
            '{"Version": 1, "AccessKeyId": "shared",'
            '"SecretAccessKey": "derahs"}'
        [profile lab]
        """
    write(cloud.folder / "config", config)
    assert cloud.restore(AWS_PROFILE="lab") == ["shared"]


def test_roles_are_assumed_in_a_chain(cloud):
    cloud.keys("person", "base")
    config = """
        [default]
        role_arn = arn:aws:iam::1:role/b
        source_profile = first
        external_id = a&b
        [profile first]
        role_arn = arn:aws:iam::1:role/a
        source_profile = base
        """
    write(cloud.folder / "config", config)
    assert cloud.restore() == ["issued2"]
    steps = [(by, form["RoleArn"][-1], form.get("ExternalId")) for by, form in cloud.assumed]
    assert steps == [("person", "a", None), ("issued1", "b", "a&b")]


def test_a_web_identity_is_read_again_on_renewal(cloud):
    def rotate():
        write(token, "second\n")
        cloud.expired.add("issued1")

    token = write(cloud.folder / "token", "first\n")
    cloud.after_s3_request = rotate
    used = cloud.restore(AWS_WEB_IDENTITY_TOKEN_FILE=str(token), AWS_ROLE_ARN="role")
    assert used == ["issued1", "issued2"]
    tokens = [(by, form["WebIdentityToken"]) for by, form in cloud.assumed]
    assert tokens == [(None, "first"), (None, "second")]


def test_the_containers_credentials_are_renewed_before_any_refusal(cloud):
    cloud.lifetime_s = 1
    cloud.after_s3_request = lambda: None if len(set(cloud.used)) > 1 else refusal(503, "SlowDown")
    used = cloud.restore(
        AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{cloud.url}/container",
        AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=str(write(cloud.folder / "token", "open up\n")),
    )
    assert used[:2] == ["issued1", "issued2"]


def test_instance_metadata_is_asked_once_and_never_through_a_proxy(cloud):

    with Service(cloud.respond) as proxy:
        env = {"AWS_EC2_METADATA_DISABLED": "false", "http_proxy": proxy.url, "no_proxy": ""}
        assert cloud.restore(**env) == ["issued1"]
    assert {request.path.split("/")[1] for request in proxy.requests} == {"data"}


def test_metadata_that_does_not_answer_means_no_credentials(cloud):
    silence = threading.Event()
    with Service(lambda _: silence.wait() and Reply(0)) as mute:
        env = {"AWS_EC2_METADATA_DISABLED": "false", "AWS_EC2_METADATA_SERVICE_ENDPOINT": mute.url}
        errors = cloud.failure(**env)
        silence.set()
    assert "no AWS credentials" in errors
    assert "did not answer for 1s" in errors


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("", "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run aws configure"),
        ("sso_session = work", "aws configure export-credentials --profile default"),
        ("aws_access_key_id = half", "the credentials from profile default lack the secret key"),
        ("aws_access_key_id = ab\naws_secret_access_key = ab", "check the secret key"),
        ("credential_process = sh -c 'echo sign in >&2; exit 3'", "exited with code 3: sign in"),
        ("credential_process = echo words", "is not JSON"),
        ("credential_process = no-such-program", "credential_process: "),
        ("role_arn = r\nsource_profile = default", "goes round in a circle"),
        ("role_arn = r\nmfa_serial = m", "needs an MFA code"),
        (
            "role_arn = forbidden\nweb_identity_token_file = /dev/null",
            "assume role forbidden: Told",
        ),
        ("region", ".aws/config: line 2"),
    ],
)
def test_a_source_that_fails_gives_cause_and_fix(cloud, profile, words):
    write(cloud.folder / "config", f"[default]\n{profile}\n")
    assert words in cloud.failure()
