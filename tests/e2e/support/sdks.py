"""Programs that use the real SageMaker SDKs, each in its SDK's own environment."""

import base64
import subprocess

from harness import DEADLINE_S, PROGRAMS, TOOLS, free_port, wait_until, write
from serving import Serving

CLIENTS = PROGRAMS / "clients"
# The SDK asks that its uploads be encrypted.
KMS = {"MINIO_KMS_SECRET_KEY": "key:" + base64.b64encode(bytes(32)).decode()}


class Client:
    """A program with the environment that `spotter env` prints, and no way to reach AWS."""

    def __init__(self, server, name, *argv):
        spotter = server.spotter
        self.log = spotter.folder / f"{name}.log"
        guard = {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}"}
        plain = {"PYTHONUNBUFFERED": "1", "COLUMNS": "400"}
        with self.log.open("w") as log:
            self.child = subprocess.Popen(
                argv,
                cwd=spotter.work,
                env=spotter.env | server.env | guard | plain,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        spotter.children.append(self.child)

    def wait_until(self, condition, what):
        wait_until(lambda: condition() or self.child.poll() is not None, what, 2 * DEADLINE_S)
        assert condition(), self.log.read_text()

    def output(self):
        assert self.child.wait(2 * DEADLINE_S) == 0, self.log.read_text()
        return self.log.read_text()


def serve(spotter, *options, python=None, env=None):
    """Jobs run on the Python of the set that `python` names."""
    write(spotter.work / "data/points.csv", "1,2\n2,4\n3,6\n4,8\n")
    path = {"PATH": f"{TOOLS / python}/bin:{spotter.env['PATH']}"} if python else {}
    return Serving(spotter, "--max-jobs", "8", *options, env=path | (env or {}))


def admit_clients(server, minio):
    """Gives the store a user with the key that `spotter env` prints."""
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    user = [server.env[name] for name in names]
    for words in (
        ["alias", "set", "store", minio.endpoint, *(minio.env[name] for name in names)],
        ["admin", "user", "add", "store", *user],
        ["admin", "policy", "attach", "store", "readwrite", "--user", user[0]],
    ):
        Client(server, "mc", TOOLS / "mc/bin/mc", *words).output()
