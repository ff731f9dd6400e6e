"""Tuning jobs through the API, with boto3."""

import os
import signal
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError
from harness import wait_until
from serving import Serving

SCRIPT = 'echo "key=$AWS_ACCESS_KEY_ID $MY_TOKEN"; echo "score=${SM_HP_X:-5}"'
RANGE = {"ContinuousParameterRanges": [{"Name": "x", "MinValue": "0", "MaxValue": "1"}]}
OBJECTIVE = {"Type": "Maximize", "MetricName": "score"}


def definition(server, script=SCRIPT, name="code", **fields):
    request = server.request(name, script, **fields)
    del request["TrainingJobName"]
    request["StaticHyperParameters"] = request.pop("HyperParameters")
    request["AlgorithmSpecification"]["MetricDefinitions"] = [
        {"Name": "score", "Regex": "score=(.*)"}
    ]
    return request


def request(server, name="s", trials=3, parallel=2, script=SCRIPT, **config):
    limits = {"MaxParallelTrainingJobs": parallel}
    return {
        "HyperParameterTuningJobName": name,
        "HyperParameterTuningJobConfig": {
            "Strategy": "Random",
            "HyperParameterTuningJobObjective": OBJECTIVE,
            "ResourceLimits": limits | ({"MaxNumberOfTrainingJobs": trials} if trials else {}),
            "ParameterRanges": RANGE,
        }
        | config,
        "TrainingJobDefinition": definition(server, script),
    }


def run(server, asked):
    name = asked["HyperParameterTuningJobName"]
    server.sagemaker.create_hyper_parameter_tuning_job(**asked)
    server.spotter("wait", name, code=None)
    return server.sagemaker.describe_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)


def trials(server, name="s", **query):
    pages = server.sagemaker.get_paginator("list_training_jobs_for_hyper_parameter_tuning_job")
    found = pages.paginate(
        HyperParameterTuningJobName=name, PaginationConfig={"PageSize": 2}, **query
    )
    return list(found.search("TrainingJobSummaries"))


def test_a_search_takes_no_place_in_the_queue_and_each_trial_has_its_own_key(spotter):
    server = Serving(
        spotter, "--images", "host", "--max-jobs", "1", env={"MY_TOKEN": "hunter2hunter2"}
    )
    search = run(server, request(server) | {"Tags": [{"Key": "a", "Value": "b"}]})
    assert search["HyperParameterTuningJobStatus"] == "Completed"
    ranked = trials(server, SortBy="FinalObjectiveMetricValue", SortOrder="Descending")
    values = [float(trial["TunedHyperParameters"]["x"]) for trial in ranked]
    assert len(values) == 3 and values == sorted(values, reverse=True)
    assert search["BestTrainingJob"] == ranked[0] and trials(server, StatusEquals="Failed") == []
    printed = {spotter("logs", trial["TrainingJobName"]).stdout.split("\n")[0] for trial in ranked}
    assert len(printed) == 3 and "hunter2" not in str(printed)
    spans = sorted((trial["TrainingStartTime"], trial["TrainingEndTime"]) for trial in ranked)
    assert all(first[1] <= second[0] for first, second in zip(spans, spans[1:], strict=False))

    sagemaker = server.sagemaker
    (listed,) = sagemaker.list_hyper_parameter_tuning_jobs()["HyperParameterTuningJobSummaries"]
    assert listed["ObjectiveStatusCounters"] == {"Succeeded": 3, "Pending": 0, "Failed": 0}
    assert len(sagemaker.list_training_jobs()["TrainingJobSummaries"]) == 3
    for arn in (search["HyperParameterTuningJobArn"], ranked[0]["TrainingJobArn"]):
        assert sagemaker.list_tags(ResourceArn=arn)["Tags"] == [{"Key": "a", "Value": "b"}]
    with pytest.raises(ClientError, match="s is a tuning job, not a training job"):
        server.describe("s")
    sagemaker.delete_hyper_parameter_tuning_job(HyperParameterTuningJobName="s")
    assert len(sagemaker.list_training_jobs()["TrainingJobSummaries"]) == 3
    server.stop()


def test_a_search_needs_no_key_from_the_command_that_revives_its_controller(server):
    spotter = server.spotter
    script = f"until [ -e {spotter.folder}/go ]; do sleep 0.05; done; echo score=1"
    asked = request(server, trials=2, parallel=1, script=script)
    server.sagemaker.create_hyper_parameter_tuning_job(**asked)
    (first,) = wait_until(lambda: trials(server), "the first trial")
    for wanted in (["_controller", "s"], ["_keeper", first["TrainingJobName"]]):
        for pid, argv in spotter.processes().items():
            if argv[1:] == wanted:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
    (spotter.folder / "go").touch()
    spotter("wait", "s")
    assert len(trials(server)) == 2


def test_several_definitions_share_a_grid(server):
    asked = request(server, trials=None, Strategy="Grid")
    config = asked["HyperParameterTuningJobConfig"]
    del (
        config["ParameterRanges"],
        config["HyperParameterTuningJobObjective"],
        asked["TrainingJobDefinition"],
    )
    asked["TrainingJobDefinitions"] = [
        definition(server, f"echo score={name}$SM_HP_N", f"code{name}")
        | {
            "DefinitionName": f"d{name}",
            "TuningObjective": OBJECTIVE,
            "HyperParameterRanges": {
                "CategoricalParameterRanges": [{"Name": "n", "Values": values}]
            },
        }
        for name, values in {1: ["1"], 2: ["1", "2", "3"]}.items()
    ]
    assert run(server, asked)["BestTrainingJob"]["TrainingJobDefinitionName"] == "d2"
    results = [t["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] for t in trials(server)]
    assert sorted(results) == [11, 21, 22, 23]


def test_a_target_ends_a_search_and_hyperband_a_trial_that_runs_on(server):
    criteria = {"TargetObjectiveMetricValue": 2}
    hyperband = {"HyperbandStrategyConfig": {"MaxResource": 2}}
    script = "printf 'score=%s\\n' 1 2 3; exec sleep 600"
    config = {
        "Strategy": "Hyperband",
        "StrategyConfig": hyperband,
        "TuningJobCompletionCriteria": criteria,
    }
    search = run(server, request(server, trials=9, parallel=1, script=script, **config))
    assert search["HyperParameterTuningJobStatus"] == "Completed"
    assert search["BestTrainingJob"]["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] == 2
    assert [trial["TrainingJobStatus"] for trial in trials(server)] == ["Stopped"]


def test_a_stop_ends_the_trials_and_a_warm_start_needs_an_ended_parent_like_itself(server):
    sagemaker = server.sagemaker
    sagemaker.create_hyper_parameter_tuning_job(**request(server, script="exec sleep 600"))
    parents = [{"HyperParameterTuningJobName": "s"}]
    warm = {
        "WarmStartConfig": {
            "ParentHyperParameterTuningJobs": parents,
            "WarmStartType": "TransferLearning",
        }
    }
    with pytest.raises(ClientError, match="warm start from s: it is still running"):
        sagemaker.create_hyper_parameter_tuning_job(**request(server, "t") | warm)
    wait_until(lambda: trials(server), "a trial")
    sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName="s")
    server.spotter("wait", "s", code=143)
    assert {trial["TrainingJobStatus"] for trial in trials(server)} == {"Stopped"}
    other = request(server, "t", HyperParameterTuningJobObjective=OBJECTIVE | {"Type": "Minimize"})
    with pytest.raises(ClientError, match="it maximised score"):
        sagemaker.create_hyper_parameter_tuning_job(**other | warm)
    assert "OverallBestTrainingJob" not in run(server, request(server, "t", trials=1) | warm)


def test_bad_requests_start_nothing(server):
    def changed(**fields):
        asked = request(server)
        asked["TrainingJobDefinition"] |= fields
        return asked

    algorithm = {"TrainingImage": "any:1", "TrainingInputMode": "File"}
    broken = algorithm | {"MetricDefinitions": [{"Name": "score", "Regex": "("}]}
    cases = {
        "at most 32 characters": request(server, "a" * 33),
        "only categorical": request(server, Strategy="Grid"),
        "lacks MaxNumberOfTrainingJobs": request(server, trials=None),
        "turn early stopping off": request(
            server, Strategy="Hyperband", TrainingJobEarlyStoppingType="Auto"
        ),
        "not among the MetricDefinitions": changed(AlgorithmSpecification=algorithm),
        "the regex of the metric score": changed(AlgorithmSpecification=broken),
        "on the server's machine": changed(OutputDataConfig={"S3OutputPath": "file:///srv/out"}),
    }
    for cause, asked in cases.items():
        with pytest.raises(ClientError, match=f"ValidationException.*{cause}"):
            server.sagemaker.create_hyper_parameter_tuning_job(**asked)
    assert (
        server.sagemaker.list_hyper_parameter_tuning_jobs()["HyperParameterTuningJobSummaries"]
        == []
    )
