"""Times how long a crashed script takes to run again in its pod, beside a Job's own restart.

Run it under scripts/with-kubernetes.sh, with tests/e2e/support on PYTHONPATH.
"""

import json
import tempfile
from pathlib import Path

from harness import RELEASE_BINARY, Spotter
from kube import Kube, poll

CRASHES = 3
# Each run notes its start and its end, and all but the last crash after a save.
SCRIPT = """
import os, time
def note():
    with open("/shared/{name}-" + os.environ.get("SM_CURRENT_HOST", "algo-1"), "a+") as file:
        print(time.time(), file=file)
        file.seek(0)
        return len(file.readlines())
runs = note() // 2
open(os.environ.get("SPOTTER_CHECKPOINT_DIR", "/tmp") + "/" + str(os.getpid()), "w").write("save")
time.sleep(3)
note()
assert runs == {crashes}
"""


def gaps_s(kube: Kube, name: str) -> list[float]:
    times = [float(line) for line in (kube.shared / f"{name}-algo-1").read_text().split()]
    return [start - end for end, start in zip(times[1:-1:2], times[2::2], strict=True)]


def with_spotter(kube: Kube, hosts: int) -> list[float]:
    name = f"hosts{hosts}"
    kube.spotter.script(SCRIPT.format(name=name, crashes=CRASHES))
    kube.run(name, "--hosts", hosts, "--retries", CRASHES, "train.py")
    return gaps_s(kube, name)


def with_plain_job(kube: Kube) -> list[float]:
    container = {
        "name": "plain",
        "image": kube.image,
        "command": ["python3", "-c", SCRIPT.format(name="plain", crashes=CRASHES)],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    volume = {"name": "shared", "hostPath": {"path": str(kube.shared)}}
    pod = {"restartPolicy": "Never", "containers": [container], "volumes": [volume]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "plain"}}
    kube.kubectl("create", "-f", "-", input=json.dumps(job | {"spec": {"template": {"spec": pod}}}))
    poll(lambda: kube.objects("jobs")[0]["status"].get("succeeded"), "the plain Job")
    return gaps_s(kube, "plain")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        spotter = Spotter(Path(folder))
        spotter.prefix = [RELEASE_BINARY]
        kube = Kube(spotter)
        rows = {
            "Spotter, one pod": with_spotter(kube, 1),
            "Spotter, two pods": with_spotter(kube, 2),
            "A plain Job": with_plain_job(kube),
        }
        spotter.close()
    print("| Restarted by | After the first crash | The second | The third |\n|---|--:|--:|--:|")
    for name, gaps in rows.items():
        print(f"| {name} |", *(f"{gap:.1f} s |" for gap in gaps))


if __name__ == "__main__":
    main()
