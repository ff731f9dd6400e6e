"""The static binary in a root that holds only BusyBox, on a network of its own.

That network has a name server and a TLS front for MinIO. Their sockets are made inside it and
served from here.
"""

import contextlib
import json
import select
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading

import pytest
from container import Container
from harness import DEADLINE_S, ROOT, untar, write

pytestmark = pytest.mark.full

STATIC = ROOT / "dist/spotter"
STORE = "store.spotter.test"

HOLD_NETWORK = """
import socket, subprocess, sys
subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.1", 53))
front = socket.create_server(("127.0.0.1", 443))
parent = socket.socket(fileno=0)
socket.send_fds(parent, [b"!"], [names.fileno(), front.fileno()])
parent.recv(1)
"""

# Takes the new root, the test's folder, and the command.
ENTER_ROOT = """
set -e
root=$1 folder=$2 here=$PWD
shift 2
mount --bind "$root" "$root"
for shared in /dev /proc "$folder"; do
    mkdir -p "$root$shared"
    mount --rbind "$shared" "$root$shared"
done
cd "$root"
bin/pivot_root . old
/bin/umount -l /old
cd "$here"
exec "$@"
"""

# With these obeyed, no name resolves and no TLS connection starts.
HOSTILE_NSSWITCH = "hosts: absent [UNAVAIL=return] files dns\n"
HOSTILE_OPENSSL = """
    openssl_conf = start
    [start]
    providers = providers
    alg_section = algorithms
    [providers]
    fips = fips
    [fips]
    activate = 1
    [algorithms]
    default_properties = fips=yes
"""

SCRIPT = """
    cat "$SM_CHANNEL_TRAINING/données.txt" > "$SM_MODEL_DIR/modèle.txt"
    echo saved > "$SPOTTER_CHECKPOINT_DIR/step"
    ls /usr/lib /lib /lib64 2>/dev/null | grep -c '\\.so' > "$SM_MODEL_DIR/libraries" || true
"""


class Names(socketserver.BaseRequestHandler):
    """Every name's one address is 127.0.0.1."""

    def handle(self):
        query, server = self.request
        question = query[12 : query.index(0, 12) + 5]
        self.server.asked.append(question)
        wants_ipv4 = question.endswith(struct.pack("!HH", 1, 1))
        header = query[:2] + struct.pack("!5H", 0x8180, 1, wants_ipv4, 0, 0)
        answer = struct.pack("!3HIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1)
        server.sendto(header + question + answer * wants_ipv4, self.client_address)


class Front(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.store_port)) as store,
        ):
            other = {client: store, store: client}
            while ready := select.select(other, [], [], DEADLINE_S)[0]:
                # More than a TLS record, so that none of one is left where select cannot see it.
                if not (data := ready[0].recv(1 << 16)):
                    break
                other[ready[0]].sendall(data)


@contextlib.contextmanager
def serving(kind, handler, fd, **attributes):
    with kind(None, handler, bind_and_activate=False) as server:
        server.socket.close()
        vars(server).update(attributes, socket=socket.socket(fileno=fd), daemon_threads=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder with ca.pem, store.pem which that signed, and stranger.pem, another authority."""
    folder = tmp_path_factory.mktemp("certificates")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName=DNS:{STORE}"]
    for name, options in [("ca", []), ("stranger", []), ("store", signed)]:
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run([*command.split(), *options], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def network(minio, certificates):
    """The process that holds the network, and the questions that its name server gets."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "store.pem", certificates / "store.key")
    command = ["unshare", "--user", "--map-root-user", "--net", sys.executable, "-c", HOLD_NETWORK]
    ours, theirs = socket.socketpair()
    with subprocess.Popen(command, stdin=theirs) as holder, ours:
        theirs.close()
        names, front = socket.recv_fds(ours, 1, 2)[1]
        with (
            serving(socketserver.UDPServer, Names, names, asked=[]) as server,
            serving(socketserver.ThreadingTCPServer, Front, front, tls=tls, store_port=minio.port),
        ):
            yield holder.pid, server.asked


class Image:
    def __init__(self, root, spotter, store, network, certificates):
        self.root = root
        self.spotter = spotter
        self.store = store
        self.certificates = certificates
        holder, self.names_asked = network
        for name in ("bin", "old", "tmp"):
            (root / name).mkdir()
        shutil.copy(STATIC, root / "bin")
        shutil.copy(shutil.which("busybox"), root / "bin")
        for name in subprocess.check_output(["busybox", "--list"], text=True).split():
            if name != "busybox":
                (root / "bin" / name).symlink_to("busybox")
        write(root / "etc/resolv.conf", "nameserver 127.0.0.1\n")
        spotter.prefix = [
            *("nsenter", f"--target={holder}", "--user", "--net", "--preserve-credentials"),
            *("unshare", "--mount", "sh", "-c", ENTER_ROOT, "sh", root, spotter.folder),
            "/bin/spotter",
        ]
        spotter.env |= store.env | {"AWS_ENDPOINT_URL": f"https://{STORE}"}
        self.bucket = store.bucket()
        store.client.put_object(Bucket=self.bucket, Key="data/données.txt", Body=b"1 2 3")

    def trust(self, path="/etc/ssl/certs/ca-certificates.crt", authority="ca"):
        write(self.root / path[1:], (self.certificates / f"{authority}.pem").read_text())
        return path

    def run(self, **options):
        uri = f"s3://{self.bucket}"
        places = [f"--input={uri}/data/", f"--output={uri}/jobs", f"--checkpoints={uri}/saves"]
        script = self.spotter.script(SCRIPT, "train.sh")
        return self.spotter("run", "--name=bare", *places, script, **options)

    def trains(self, **options):
        self.run(**options)
        model = self.store.client.get_object(
            Bucket=self.bucket, Key="jobs/bare/output/model.tar.gz"
        )
        assert untar(model["Body"]) == {"modèle.txt": b"1 2 3", "libraries": b"0\n"}
        assert self.store.read(self.bucket, "saves/step") == b"saved\n"

    def refuses(self, **options):
        result = self.run(code=None, **options)
        assert result.returncode != 0
        assert self.store.keys(self.bucket) == ["data/données.txt"]
        return result.stderr


@pytest.fixture
def image(tmp_path_factory, spotter, minio, network, certificates):
    return Image(tmp_path_factory.mktemp("root"), spotter, minio, network, certificates)


def test_it_is_one_hardened_static_file():
    headers = subprocess.check_output(["readelf", "-Whld", STATIC], text=True, env={"LC_ALL": "C"})
    assert "Position-Independent Executable" in headers
    assert "GNU_RELRO" in headers
    assert "INTERP" not in headers and "NEEDED" not in headers and "RWE" not in headers


def test_a_job_runs_with_dns_and_tls(image):
    image.trust()
    image.trains()
    assert any(b"\x05store\x07spotter\x04test" in question for question in image.names_asked)


def test_the_images_name_services_are_ignored(image):
    image.trust()
    write(image.root / "etc/nsswitch.conf", HOSTILE_NSSWITCH)
    write(image.root / "etc/hosts", f"127.0.0.1 {STORE}\n")
    image.trains()
    assert not any(b"store" in question for question in image.names_asked)


def test_train_resolves_its_hosts_despite_the_images_name_services(image):
    write(image.root / "etc/nsswitch.conf", HOSTILE_NSSWITCH)
    container = Container(image.spotter)
    container.hosts("algo-1", "algo-2")
    container.job("train.sh", 'echo "$SM_HOSTS" > "$SM_MODEL_DIR/hosts"')
    container.run(env={"SPOTTER_START_TIMEOUT": "30s"})
    assert json.loads((container.base / "model/hosts").read_text()) == ["algo-1", "algo-2"]
    assert any(b"algo-" in question for question in image.names_asked)


def test_the_images_openssl_settings_are_ignored(image):
    image.trust()
    write(image.root / "usr/lib/ssl/openssl.cnf", HOSTILE_OPENSSL)
    image.trains(env={"OPENSSL_CONF": "/usr/lib/ssl/openssl.cnf"})


def test_certificates_are_found_where_red_hat_keeps_them(image):
    image.trust("/etc/pki/tls/certs/ca-bundle.crt")
    image.trains()


def test_ssl_cert_file_comes_before_the_usual_paths(image):
    image.trust(authority="stranger")
    image.trains(env={"SSL_CERT_FILE": image.trust("/ours.pem")})


def test_aws_ca_bundle_comes_before_ssl_cert_file(image):
    other = image.trust("/other.pem", authority="stranger")
    image.trains(env={"AWS_CA_BUNDLE": image.trust("/ours.pem"), "SSL_CERT_FILE": other})


def test_an_image_without_certificates_is_told_the_fix(image):
    assert "install ca-certificates, or set AWS_CA_BUNDLE" in image.refuses()


def test_another_authority_is_refused(image):
    image.trust(authority="stranger")
    assert "cannot trust" in image.refuses()


def test_a_certificate_for_another_name_is_refused(image):
    image.trust()
    assert "cannot trust" in image.refuses(env={"AWS_ENDPOINT_URL": "https://other.spotter.test"})
