"""Pipelines through boto3. test_sdk_serving.py has them through the SDKs."""

import os

import pytest
from botocore.exceptions import ClientError
from harness import wait_until
from pipelines import create_pipeline, shell_step, start_pipeline

RETRY = {"ExceptionType": ["SageMaker.JOB_INTERNAL_ERROR"], "IntervalSeconds": 0, "MaxAttempts": 2}


def steps_of(server, arn):
    listed = server.sagemaker.list_pipeline_execution_steps(PipelineExecutionArn=arn)
    return {step["StepName"]: step for step in listed["PipelineExecutionSteps"]}


def ended(server, arn):
    def look():
        answer = server.sagemaker.describe_pipeline_execution(PipelineExecutionArn=arn)
        return not answer["PipelineExecutionStatus"].endswith("ing") and answer

    return wait_until(look, "the execution's end")


def test_conditions_and_the_cache_outlast_a_killed_server(server, spotter):
    runs, gate = spotter.folder / "runs", spotter.folder / "gate"
    score = shell_step(
        "Score",
        'echo >> "$1"; until [ -e "$2" ]; do sleep 0.05; done; echo \'{"m": [0.5]}\' > out/r.json',
        str(runs),
        str(gate),
        CacheConfig={"Enabled": True, "ExpireAfter": "PT1H"},
        PropertyFiles=[{"PropertyFileName": "r", "OutputName": "out", "FilePath": "r.json"}],
    )
    value = {
        "Std:JsonGet": {"PropertyFile": {"Get": "Steps.Score.PropertyFiles.r"}, "Path": "m[0]"}
    }
    register = {"ModelPackageGroupName": "g", "InferenceSpecification": {"Containers": []}}
    why = {"Std:Join": {"On": " ", "Values": [value, "is under", {"Get": "Parameters.Bar"}]}}
    check = {
        "Conditions": [
            {"Type": "GreaterThan", "LeftValue": value, "RightValue": {"Get": "Parameters.Bar"}}
        ],
        "IfSteps": [{"Name": "Keep", "Type": "RegisterModel", "Arguments": register}],
        "ElseSteps": [{"Name": "Drop", "Type": "Fail", "Arguments": {"ErrorMessage": why}}],
    }
    bar = {"Name": "Bar", "Type": "Float", "DefaultValue": 0.1}
    create_pipeline(
        server, {"Name": "If", "Type": "Condition", "Arguments": check}, score, parameters=[bar]
    )

    first = start_pipeline(server)
    wait_until(runs.exists, "the first step")
    with pytest.raises(ClientError, match="still running"):
        server.sagemaker.delete_pipeline(PipelineName="p")
    server.kill()
    gate.touch()
    server.start()
    del server.sagemaker
    assert ended(server, first)["PipelineExecutionStatus"] == "Succeeded"
    package = steps_of(server, first)["Keep"]["Metadata"]["RegisterModel"]["Arn"]
    with pytest.raises(ClientError, match="g/1 is PendingManualApproval"):
        server.sagemaker.create_model(ModelName="m", Containers=[{"ModelPackageName": package}])

    second = start_pipeline(server, Bar="0.7")
    assert ended(server, second)["FailureReason"] == "Step Drop failed: 0.5 is under 0.7"
    steps = steps_of(server, second)
    assert steps["Score"]["CacheHitResult"] == {"SourcePipelineExecutionArn": first}
    assert "Keep" not in steps and runs.read_text() == "\n"
    with pytest.raises(ClientError, match="Bar takes a value of type Float, not 'high'"):
        start_pipeline(server, Bar="high")


def test_a_lost_job_is_retried_and_a_stop_reaches_it(server, spotter):
    runs = spotter.folder / "runs"
    slow = shell_step("Slow", 'echo >> "$1"; exec sleep 600', str(runs), RetryPolicies=[RETRY])
    create_pipeline(server, slow, shell_step("Later", "true", DependsOn=["Slow"]))
    arn = start_pipeline(server)
    wait_until(runs.exists, "the first attempt")
    os.kill(spotter.pid_of("_keeper"), 9)
    wait_until(lambda: runs.read_text() == "\n\n", "the second attempt")
    server.sagemaker.stop_pipeline_execution(PipelineExecutionArn=arn)
    assert ended(server, arn)["PipelineExecutionStatus"] == "Stopped"
    (step,) = steps_of(server, arn).values()
    assert (step["StepStatus"], step["AttemptCount"]) == ("Stopped", 2)


def test_a_definition_that_cannot_run_is_refused_by_name(server):
    def needing(name, *others):
        return shell_step(name, "true", DependsOn=others)

    for steps, words in [
        ([needing("A", "B"), needing("B", "A")], "A needs B needs A"),
        ([needing("A", "Nobody")], "step A: it needs Nobody"),
        ([needing("A"), needing("A")], "two steps are named A"),
        ([needing("A") | {"Type": "Lambda"}], "step A: the type 'Lambda' is not supported"),
        ([shell_step("A", "true", {"Get": "Parameters.X"})], "step A: there is no parameter X"),
        ([needing("A") | {"CacheConfig": {"ExpireAfter": "soon"}}], "ExpireAfter must be like"),
    ]:
        with pytest.raises(ClientError, match=words):
            create_pipeline(server, *steps)
    assert server.sagemaker.list_pipelines()["PipelineSummaries"] == []
