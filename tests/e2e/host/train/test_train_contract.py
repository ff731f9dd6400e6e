"""Arguments and variables, against recordings of the toolkit and against the toolkit itself."""

import json
import random
import shlex
import struct
import subprocess
import sys

import pytest
from container import PROBE, Container
from harness import ROOT, TOOLS, write

CASES = sorted((ROOT / "tests/contract-cases").glob("*/*.json"))
DEVICES = ("num_cpus", "num_gpus", "num_neurons")


def sm_variables(env):
    return {name: value for name, value in env.items() if name.startswith("SM_")}


def test_all_cases_are_there():
    assert len(CASES) == 35


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(spotter, path):
    case = json.loads(path.read_text())
    expect = case["expect"]
    ml = Container(spotter)
    for name, value in case["config"].items():
        ml.configure(name, value)
    entry = expect["env"]["SM_USER_ENTRY_POINT"]
    if entry.endswith(".py"):
        write(ml.code / entry, PROBE)
    else:
        probe = write(spotter.work / "probe.py", PROBE)
        write(ml.code / entry, f'#!/bin/sh\nexec python3 {shlex.quote(str(probe))} "$@"\n')

    ml.run(env=case["env"])

    seen = ml.seen()
    assert seen["cwd"] == str(ml.code)
    assert (ml.output / "success").read_text() == ""
    assert seen["argv"] == expect["argv"]

    def here(text):
        for device in DEVICES:
            text = text.replace(f"<{device}>", str(int(seen["env"][f"SM_{device.upper()}"])))
        return text.replace("/opt/ml", str(ml.base))

    wanted = {name: here(value) for name, value in expect["env"].items()}
    assert sm_variables(seen["env"]) == wanted
    assert {name: seen["env"].get(name) for name in expect["other_env"]} == expect["other_env"]


class Dice(random.Random):
    """Makes jobs. They avoid only what the toolkit gets wrong: NUL, "=" in a name, and a last
    argument in quotes."""

    ALMOST_JSON = "007 +5 .5 5. 0x1F 1_000 True None nan [1,2,] {a:1} 1e -  -0 -0.0 1E+2 1e999 NaN"

    def text(self, most=8):
        pools = [
            "abcXYZ019_-. ",
            "'\"\\/$;*{}[],:\t\n\r\x01\x7f",
            "éßŉǰΐﬃ\xa0\xad\u200b\u2028名🚀",
            [chr(self.choice([self.randrange(1, 0xD800), self.randrange(0xE000, 0x1FFFF)]))],
        ]
        return "".join(self.choice(self.choice(pools)) for _ in range(self.randrange(most)))

    def number(self):
        return self.choice(
            [
                self.randrange(-(10 ** self.randrange(30)), 10 ** self.randrange(30)),
                struct.unpack("d", self.randbytes(8))[0],
                round(self.uniform(-10, 10), self.randrange(6)) * 10.0 ** self.randrange(-7, 19),
                2.0 ** self.randrange(-1074, 1024),
            ]
        )

    def value(self, depth=0):
        size = range(self.randrange(4))
        makers = [self.text, self.number, lambda: self.choice([None, True, False])]
        if depth < 3:
            makers.append(lambda: [self.value(depth + 1) for _ in size])
            makers.append(lambda: {self.text(): self.value(depth + 1) for _ in size})
        return self.choice(makers)()

    def hyperparameter(self):
        encoded = json.dumps(
            self.value(), ensure_ascii=self.random() < 0.5, indent=self.choice([None, 1])
        )
        almost = self.choice(self.ALMOST_JSON.split(" "))
        return self.choice([encoded] * 4 + [encoded[:-1], almost, self.text(), self.value()])

    def hyperparameters(self, groups):
        names = [self.choice(["", "", "", "sagemaker_x"]) + self.text() for _ in range(100)]
        made = {name.replace("=", ""): self.hyperparameter() for name in names}
        optional = {
            "sagemaker_container_log_level": "30",
            "sagemaker_job_name": '"job-1"',
            "sagemaker_region": '"eu-west-1"',
            "sagemaker_mpi_enabled": "false",
            "sagemaker_distribution_instance_groups": json.dumps(groups[1:]),
            "_tuning_objective_metric": "loss",
        }
        made |= dict(self.sample(sorted(optional.items()), self.randrange(len(optional))))
        return made | {"\U0010fffd": "last", "sagemaker_program": "train.py"}

    def channels(self):
        names = ["".join(self.choices("abAB1._-", k=self.randrange(1, 5))) for _ in range(5)]
        return {
            name: {"TrainingInputMode": self.choice(["File", "Pipe"]), "ContentType": self.text()}
            for name in names[: self.randrange(6)]
        }

    def resources(self, groups):
        hosts = sorted(f"algo-{n + 1}" for n in range(self.randrange(1, 13)))
        optional = {
            "network_interface_name": "ens5",
            "current_instance_type": self.choice(["ml.m5.large", "ml.trn2.48xlarge"]),
            "current_group_name": self.choice(groups),
            "topology": self.value(),
            "instance_groups": [
                {"instance_group_name": name, "hosts": hosts[n :: len(groups)]}
                for n, name in enumerate(groups)
            ],
        }
        chosen = {key: value for key, value in optional.items() if self.random() < 0.7}
        return {"current_host": self.choice(hosts), "hosts": hosts} | chosen


@pytest.mark.full
@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_the_toolkit(spotter, seed):
    dice = Dice(seed)
    groups = ["homogeneousCluster", "data", "gpu"][: dice.randrange(1, 4)]
    ml = Container(spotter)
    ml.configure("hyperparameters.json", dice.hyperparameters(groups))
    ml.configure("inputdataconfig.json", dice.channels())
    ml.configure("resourceconfig.json", dice.resources(groups))
    write(ml.code / "train.py", PROBE)
    env = {"SM_STUDIO_LOCAL_MODE": "true", "TRAINING_JOB_NAME": "job", "AWS_DEFAULT_REGION": "x-1"}

    ml.run(env=env)
    ours = ml.seen()
    subprocess.run([TOOLS / "toolkit/bin/train"], env=spotter.env | ml.env | env, check=True)
    theirs = ml.seen()

    # The toolkit counts the machine's CPUs, even those that it may not use.
    our_cpus, their_cpus = ours["env"]["SM_NUM_CPUS"], theirs["env"]["SM_NUM_CPUS"]
    assert 1 <= int(our_cpus) <= int(their_cpus)
    theirs["env"]["SM_NUM_CPUS"] = our_cpus
    theirs["env"]["SM_TRAINING_ENV"] = theirs["env"]["SM_TRAINING_ENV"].replace(
        f'"num_cpus":{their_cpus},', f'"num_cpus":{our_cpus},'
    )
    assert ours["argv"] == theirs["argv"]
    assert sm_variables(ours["env"]) == sm_variables(theirs["env"])
    for name in ("CURRENT_HOST", "SAGEMAKER_JOB_NAME", "SAGEMAKER_REGION"):
        assert ours["env"][name] == theirs["env"][name]


def test_floats_print_as_in_python(spotter):
    dice = Dice(0)
    numbers = [2.0**power for power in range(-1074, 1024)] + [sys.float_info.max]
    numbers += [dice.number() for _ in range(1500)]
    ml = Container(spotter)
    ml.job("train.py", PROBE, numbers=json.dumps(numbers))
    ml.run()
    assert ml.seen()["argv"][1].split(", ") == str(numbers).split(", ")
