"""Jobs in real pods: that they run as elsewhere."""

import json
import shutil
import subprocess

import processing
import pytest
from harness import ROOT, TOOLS, write
from ranks import on_path
from reduction import MPI, REDUCE, TOTAL
from sdks import CLIENTS, KMS, Client, admit_clients
from serving import Serving
from stores import Minio

pytestmark = [pytest.mark.full, pytest.mark.kubernetes]

TORCH = ["--kube", f"volume={TOOLS}/torch:/opt/torch:ro", "-e", "PATH=/opt/torch/bin:/usr/bin"]
TORCHRUN = ["--hosts", "2", "--launcher", "torchrun", "-e", "OMP_NUM_THREADS=1", *TORCH]


def test_torchrun_on_two_pods_gives_the_result_of_one_process(kube):
    shutil.copy(ROOT / "examples/ddp/train.py", kube.spotter.work)
    done = kube.run("ddp", *TORCHRUN, "train.py")
    assert "[algo-2] [rank 1] step 20" in done.stdout
    kube.spotter("run", "--name", "alone", "train.py", env=on_path("torch"))
    kube.spotter("get", "alone", "alone")
    alone = json.loads((kube.spotter.work / "alone/weights.json").read_text())
    assert json.loads(kube.model("ddp")["weights.json"]) == pytest.approx(alone, abs=1e-9)
    kube.wait_for_nothing_left()
    assert not [key for key in kube.keys() if "/.spotter/job-" in key]


def test_the_exception_of_a_rank_is_the_reason(kube):
    kube.spotter.script("""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 1:
            raise ValueError("bad batch")
        dist.barrier()
    """)
    kube.run("j", *TORCHRUN, "train.py", code=1)
    reason = kube.spotter.describe("j")["FailureReason"]
    assert all(
        part in reason for part in ("ValueError: bad batch", "train.py:5", "rank 1", "algo-2")
    )


def test_mpi_spans_pods_that_have_no_sshd(kube):
    """The image borrows this machine's Open MPI."""
    shutil.copy(REDUCE, kube.spotter.work)
    places = ["/usr:/usr", "/usr/bin:/bin", "/etc/alternatives:/etc/alternatives"]
    places += ["/etc/openmpi:/etc/openmpi"]
    kube.run("mpi", *MPI, *(f"--kube=volume={place}:ro" for place in places), "reduce.py")
    ranks = [json.loads(text) for _, text in sorted(kube.model("mpi").items())]
    assert [(rank["total"], rank["names"][1]) for rank in ranks] == [
        (TOTAL, "algo-1"),
        (TOTAL, "algo-2"),
    ]


def test_an_estimator_fits_through_the_server(kube):
    spotter = kube.spotter
    types = {"ml.g5.*": {"Gpus": 0, "Options": ["cpu=50m", "label=size=large"]}}
    config = {"Options": ["queue=gpus"], "InstanceTypes": types}
    write(spotter.home / "kubernetes.json", json.dumps(config))
    spotter.home.chmod(0o700)
    shutil.copy(CLIENTS / "counter.py", spotter.work)
    assert "--s3-endpoint" in spotter("serve", *kube.cluster, code=2).stderr
    with Minio(spotter.folder / "minio", KMS, kube.address) as minio:
        options = ["--s3-endpoint", minio.endpoint, "--map-image", f"*={kube.image}"]
        server = Serving(spotter, *kube.cluster, *options)
        admit_clients(server, minio)
        program = [TOOLS / "sdk2/bin/python", CLIENTS / "sdk_cluster.py"]
        output = Client(server, "sdk", *program).output()
        spotter("get", "sdk", "model")
    assert "ml.c5.xlarge is not in kubernetes.json, which has ml.g5.*" in output
    assert "algo-2 runs after []" in output
    first, second = (json.loads(path.read_text()) for path in (spotter.work / "model").iterdir())
    assert first["addresses"] == second["addresses"] and len({*first["addresses"]}) == 2


def test_a_stall_has_its_line_and_the_job_can_be_entered_and_stopped(kube):
    spotter = kube.spotter
    spotter.script("""
        import os, pathlib, signal, sys, threading
        def save(*_):
            pathlib.Path("/ckpt/state").write_text("saved")
            sys.exit(0)
        if os.path.exists("/ckpt/state"):
            sys.exit(print("restored", open("/ckpt/state").read()))
        signal.signal(signal.SIGTERM, save)
        print("token of", len(os.environ["HF_TOKEN"]))
        threading.Event().wait()
    """)
    secret = "hf_" + "x7Qp" * 8
    options = ["--stall-after", "2s", "--checkpoint-dir", "/ckpt", "-e", f"HF_TOKEN={secret}"]
    kube.start("j", *options, "--kube", "label=team=vision", "--kube", "queue=q", "train.py")
    assert "train.py:9" in kube.wait_for_message("j", "Stalled")["StatusMessage"]
    assert "train.py:9" in spotter("stacks", "j").stdout
    inside = "import os; print(os.getcwd(), os.environ['SM_CURRENT_HOST'], os.getuid())"
    assert spotter("exec", "j", "python3", "-c", inside).stdout == "/opt/ml/code algo-1 1000\n"
    assert "token of 35" in kube.kubectl("logs", kube.pod(0))

    (job,) = kube.objects("jobs")
    labels = job["metadata"]["labels"]
    assert (labels["team"], labels["kueue.x-k8s.io/queue-name"]) == ("vision", "q")
    assert not job["spec"]["template"]["spec"]["automountServiceAccountToken"]
    stored = [kube.s3.get_object(Bucket="test", Key=key)["Body"].read() for key in kube.keys()]
    seen = json.dumps(kube.objects("jobs,pods,services")).encode() + b"".join(stored)
    assert secret.encode() not in seen and spotter.env["AWS_SECRET_ACCESS_KEY"].encode() not in seen

    spotter("stop", "j")
    kube.ends("j", "Stopped")
    assert "restored saved" in spotter("resume", "j").stdout
    kube.wait_for_nothing_left()


def test_a_crashed_script_starts_again_in_its_pod_with_its_inputs(kube):
    kube.s3.put_object(Bucket="test", Key=f"{kube.namespace}/data/a", Body=b"x" * 2_000_000)
    kube.spotter.script("""
        import os, pathlib, socket
        assert not os.listdir("/opt/ml/model") and os.listdir("/opt/ml/input/data/set") == ["a"]
        state = pathlib.Path(os.environ["SPOTTER_CHECKPOINT_DIR"], "state")
        print("attempt", os.environ["SPOTTER_ATTEMPT"], "in", socket.gethostbyname("algo-1"))
        pathlib.Path("/opt/ml/model/done").touch()
        assert os.environ["SPOTTER_ATTEMPT"] == "2"
    """)
    options = ["--retries", 1, "--input-mode", "FastFile", "-i", f"set={kube.output}/data/"]
    done = kube.run("j", *options, "train.py")
    first, second = [line.split() for line in done.stdout.splitlines()]
    assert (first[1], second[1], first[3]) == ("1", "2", second[3])
    assert "downloaded first" in done.stderr and "on this machine already" in done.stderr


def test_trials_and_processing_jobs_run_in_pods(kube):
    spotter = kube.spotter
    spotter.script("import os; print('loss=' + os.environ['SM_HP_X'])")
    search = ["--name", "s", "--minimize", "loss", "--space", "x=0:1", "--trials", 2]
    spotter("tune", *kube.options, *search, "--parallel", 2, "train.py")
    trials = spotter.describe("s")["Spotter"]["Trials"]
    assert len(trials) == 2
    for trial in trials:
        assert spotter.describe(trial["TrainingJobName"])["Spotter"]["KubernetesJob"]
        result = trial["FinalHyperParameterTuningJobObjectiveMetric"]["Value"]
        assert result == float(trial["TunedHyperParameters"]["x"])

    code = """if True:
        import json, os
        host = json.load(open("/opt/ml/config/resourceconfig.json"))["current_host"]
        os.chdir("/opt/ml/processing")
        assert not os.path.islink("in") and os.listdir("in/code") == ["b"]
        open(f"out/{host}", "w").write(open("in/a").read())
        open("/opt/ml/output/message", "w").write("done ")
    """
    for key in ("data/a", "code/b"):
        kube.s3.put_object(Bucket="test", Key=f"{kube.namespace}/{key}", Body=b"text")
    command = {"ImageUri": kube.image, "ContainerEntrypoint": ["python3", "/shared/process.py"]}
    write(kube.shared / "process.py", code)
    inputs = {"in/code": f"{kube.output}/code/", "in": f"{kube.output}/data/"}
    outputs = {"out": f"{kube.output}/out"}
    asked = processing.job_file(spotter, "p", None, inputs, outputs, 2, AppSpecification=command)
    spotter("run", *kube.cluster, "--job", asked)
    assert {f"{kube.namespace}/out/algo-{n}" for n in (1, 2)} <= {*kube.keys()}
    assert spotter.describe("p")["ExitMessage"] == "done \ndone "


def test_an_image_runs_its_own_code_under_the_restricted_policy(kube):
    """The image is the test's, with a `train` and code in /opt/ml."""
    program = "#!/usr/bin/python3\nprint(open('/opt/ml/code/greeting').read())\n"
    name = f"localhost/baked:{kube.namespace}"
    code = f"""if True:
        import images, oci, pathlib
        files = {{str(path)[1:]: images.entry(path) for path in images.python_files()}}
        files["usr/bin/train"] = oci.Entry({program!r}.encode(), 0o755)
        files["opt/ml/code/greeting"] = oci.Entry(b"baked in", 0o644)
        oci.write(pathlib.Path("image.tar"), {name!r}, files, {{"Env": ["PATH=/usr/bin"]}})
    """
    path = {"PYTHONPATH": f"{ROOT}/packaging:{ROOT}/scripts/kubernetes"}
    subprocess.run(["/usr/bin/python3", "-Bc", code], cwd=kube.spotter.folder, env=path, check=True)
    subprocess.run(["ctr", "images", "import", kube.spotter.folder / "image.tar"], check=True)
    kube.kubectl(
        "label", "namespace", kube.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    options = ["--kube", f"namespace={kube.namespace}", "--kube", f"storage={kube.output}"]
    options += ["--image", name]
    errors = kube.spotter("run", *options, "--start-timeout", "1s", code=1).stderr
    assert "violates PodSecurity" in errors and "--kube user=1000" in errors
    assert "baked in" in kube.spotter("run", *options, "--kube", "user=1234").stdout
