"""Writing to imitations of stores that depart from Amazon's protocol."""

import io
import random
from contextlib import ExitStack

import pytest
from harness import untar
from imitation import (
    SECRET,
    Backblaze,
    Ceph,
    Cloudflare,
    Google,
    Heedless,
    LateCloudflare,
    OldMinio,
    Standard,
    Unframing,
)
from loopback import Service, refusal, sealed
from prefixes import HEAD, snapshot

MIB = 1 << 20
URI = "s3://data/run"
FILES = {"empty": b"", "small": b"small", "large": random.Random(1).randbytes(17 * MIB)}


class Site:
    def __init__(self, spotter, bucket, stack):
        self.spotter = sealed(spotter)
        self.bucket = self.respond = bucket
        self.service = stack.enter_context(Service(lambda request: self.respond(request)))
        spotter.env |= {
            "AWS_ENDPOINT_URL": self.service.url,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def sync(self, files, folder="in", code=0):
        (self.spotter.work / folder).mkdir(exist_ok=True)
        for name, data in files.items():
            (self.spotter.work / folder / name).write_bytes(data)
        args = ["sync", "--once", "--upload-timeout", "5s", folder, URI]
        return self.spotter(*args, code=code).stderr

    def restored(self):
        self.spotter("restore", URI, "out")
        return {name: item.content for name, item in snapshot(self.spotter.work / "out").items()}

    def plain(self):
        objects = self.bucket.objects.items()
        return {key.removeprefix("run/"): data for key, data in objects if ".spotter/" not in key}

    def probes(self):
        assert not [key for key in self.bucket.objects if "/probe-" in key]
        return [request for request in self.service.requests if "/probe-" in request.path]


@pytest.fixture
def site_of(spotter):
    with ExitStack() as stack:
        yield lambda bucket: Site(spotter, bucket, stack)


@pytest.mark.parametrize("kind", [Standard, Ceph, OldMinio, Cloudflare, LateCloudflare, Google])
def test_checkpoints_are_kept_with_no_setting(site_of, kind):
    site = site_of(kind())
    site.sync(FILES)
    site.sync({"small": b"changed"})
    assert site.restored() == site.plain() == FILES | {"small": b"changed"}
    assert site.probes() and not site.bucket.uploads


def test_a_store_that_conforms_is_probed_with_one_request(site_of):
    site = site_of(Standard())
    site.sync({"a": b"a", "b": b"b"})
    assert len(site.probes()) == 1
    assert site.bucket.refused == site.probes()


def test_the_form_of_an_etag_is_learnt_once(site_of):
    site = site_of(Ceph())
    site.sync({"a": b"a"})
    assert sum(request.path.endswith(HEAD) for request in site.bucket.refused) == 1


def test_a_refused_trailer_is_not_sent_with_every_file(site_of):
    site = site_of(Google())
    files = {f"{number}.txt": b"tiny" for number in range(100)}
    site.sync(files)
    assert site.restored() == files
    assert len(site.bucket.refused) < len(files) / 2


def test_a_wrong_secret_is_still_named(site_of):
    site = site_of(Google())
    site.spotter.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "check the secret key" in site.sync({"a": b"a"}, code=None)


def test_framing_that_the_store_kept_is_written_over(site_of):
    site = site_of(Unframing())
    site.sync({"a": b"one"})
    site.sync({"a": b"two"})
    assert site.restored() == site.plain() == {"a": b"two"}


def test_a_store_that_copies_no_parts_copies_a_large_object_whole(site_of):
    site = site_of(Google())
    site.sync({"huge": b"old"})
    site.sync({"huge": bytes(129 * MIB)})
    assert len(site.plain()["huge"]) == 129 * MIB


class IgnoresBareEtags(Standard):
    """Refuses every quoted ETag, and takes any that is not quoted for a match."""

    def matches(self, wanted, data):
        return not wanted.startswith('"')

    def check_condition(self, headers, key):
        is_bare = not headers.get("if-match", '"').startswith('"')
        return None if is_bare else super().check_condition(headers, key)


class NeverMatches(Standard):
    def matches(self, wanted, data):
        return False


@pytest.mark.parametrize("kind", [NeverMatches, IgnoresBareEtags])
def test_a_store_that_refuses_a_true_etag_is_named_and_not_hammered(site_of, kind):
    site = site_of(kind())
    errors = site.sync({"a": b"a"}, code=1)
    assert "refuses a write even though its If-Match is true" in errors
    assert len(site.bucket.refused) < 50


@pytest.mark.parametrize("kind", [Standard, Ceph, OldMinio, Google])
def test_a_late_write_of_the_head_does_not_undo_its_successor(site_of, kind):
    site = site_of(kind())
    site.sync({"model": b"first"})
    head = f"run/{HEAD}"
    older = site.bucket.objects[head]
    site.sync({"model": b"second"})
    overtaken = []

    def overtake(request):
        """Has another writer change the head just before each write to it but the first."""
        if request.method == "PUT" and request.path.endswith(HEAD):
            overtaken.append(request)
            if len(overtaken) > 1:
                site.bucket.keep(head, older)
        return site.bucket(request)

    site.respond = overtake
    site.sync({"model": b"third"}, code=None)
    assert overtaken[1] in site.bucket.refused


@pytest.mark.parametrize("kind", [Heedless, Backblaze])
def test_a_store_without_conditions_takes_no_checkpoints(site_of, kind):
    site = site_of(Standard())
    site.sync({"model": b"kept"})
    lax = kind()
    lax.objects.update(site.bucket.objects)
    before = dict(lax.objects)
    site.bucket = site.respond = lax

    errors = site.sync({"model": b"new"}, code=None)
    assert "this store does not enforce If-Match and If-None-Match on a write" in errors
    assert "keep checkpoints in a folder" in errors
    assert lax.objects == before
    assert site.restored() == {"model": b"kept"}


@pytest.mark.parametrize("kind", [Heedless, Backblaze])
def test_a_store_without_conditions_serves_inputs_and_outputs(site_of, spotter, kind):
    site = site_of(kind())
    site.bucket.keep("in/a", b"data")
    script = spotter.script("cp $SM_CHANNEL_TRAIN/a $SM_MODEL_DIR", "run.sh")
    spotter("run", "--input", "train=s3://data/in", "--output", "s3://data/out", script)
    (model,) = [data for key, data in site.plain().items() if key.endswith("model.tar.gz")]
    assert untar(io.BytesIO(model)) == {"a": b"data"}
    assert not site.probes()


def test_a_refusal_of_every_write_is_not_blamed_on_conditions(site_of):
    site = site_of(Standard())
    site.respond = lambda request: (
        refusal(501, "NotImplemented") if request.method == "PUT" else site.bucket(request)
    )
    errors = site.sync({"a": b"a"}, code=None)
    assert "check SPOTTER_S3_SSE" in errors and "If-Match" not in errors
