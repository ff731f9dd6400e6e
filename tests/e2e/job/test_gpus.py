"""Which GPUs a job is given, with a stand-in for nvidia-smi."""

import pytest
from gpus import numbered, with_gpus
from harness import wait_until

HOLD = "echo gpus $CUDA_VISIBLE_DEVICES.; sleep 1000"
PYTORCH = "SAGEMAKER_TRAINING_MODULE=sagemaker_pytorch_container.training:main"


def test_a_gpu_is_not_handed_out_twice_and_jobs_wait_in_order(spotter):
    uuids = with_gpus(spotter, 4)
    spotter.env["CUDA_VISIBLE_DEVICES"] = "1,2,3"
    spotter.script(HOLD, "run.sh")
    for name, count in [("a", 2), ("b", 2), ("c", 1), ("d", 1)]:
        spotter("run", "-d", "--name", name, "--gpus", count, "run.sh")
    spotter.wait_for_output("a", f"gpus {uuids[1]},{uuids[2]}.")
    wait_until(lambda: "Waiting for GPUs" in spotter("describe", "b").stdout, "b to wait")
    wait_until(lambda: "earlier jobs" in spotter("describe", "c").stdout, "c to wait behind b")
    spotter("stop", "d")
    assert spotter.describe("d")["TrainingJobStatus"] == "Stopped"
    spotter("stop", "b")
    spotter.wait_for_output("c", f"gpus {uuids[3]}.")


def test_two_users_never_have_the_same_gpu_whatever_they_call_it(spotter, unprivileged):
    first, second = with_gpus(spotter, 2)
    with_gpus(unprivileged, 2, uuids=[second, first])  # as inside two Slurm jobs
    spotter("run", "-d", "--name", "a", "--gpus", 1, spotter.script(HOLD, "run.sh"))
    spotter.wait_for_output("a", f"gpus {first}.")
    unprivileged.script(HOLD, "run.sh")
    for name in "bc":
        unprivileged("run", "-d", "--name", name, "--gpus", 1, "run.sh")
    unprivileged.wait_for_output("b", f"gpus {second}.")
    wait_until(lambda: "Waiting for GPUs" in unprivileged("describe", "c").stdout, "c to wait")
    spotter("stop", "--now", "a")
    unprivileged.wait_for_output("c", f"gpus {first}.")


def test_a_split_gpu_is_handed_out_as_its_instances(spotter):
    uuids = with_gpus(spotter, 8, instances=7)
    spotter.script(
        "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; ls -l /proc/$$/fd/ >&2", "run.sh"
    )
    result = spotter("run", "--gpus", "all", "run.sh")
    assert numbered(result.stdout, uuids) == ",".join(f"#{n}" for n in range(14)) + " PCI_BUS_ID\n"
    assert "socket:" not in result.stderr  # a lock that the script had could outlive the job


def test_a_jobs_own_gpu_numbers_count_among_those_it_was_given(spotter):
    uuids = with_gpus(spotter, 7)
    script = spotter.script("echo $CUDA_VISIBLE_DEVICES", "train.sh")
    env = {"CUDA_VISIBLE_DEVICES": "4,6"}
    run = ["run", "--gpus", 2, "-e"]
    assert spotter(*run, "CUDA_VISIBLE_DEVICES=1", script, env=env).stdout == f"{uuids[6]}\n"
    refused = spotter(*run, "CUDA_VISIBLE_DEVICES=4", script, env=env, code=1)
    assert "numbered from 0 and it has 2" in refused.stderr


@pytest.mark.parametrize("given", [[], ["NCCL_DEBUG=INFO", "NCCL_IB_DISABLE=0"]])
def test_nccl_is_left_to_the_machine_and_the_job(spotter, given):
    spotter.script("env | grep ^NCCL_ | sort", "run.sh")
    options = [word for pair in [PYTORCH, *given] for word in ("-e", pair)]
    assert spotter("run", *options, "run.sh").stdout.split() == (given or ["NCCL_DEBUG=WARN"])
