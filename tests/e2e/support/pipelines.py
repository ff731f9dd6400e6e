"""Pipelines of shell scripts, as boto3 sends them."""

import json

from serving import ROLE


def shell_step(name, script, *arguments, **fields):
    """What the script writes in `out` goes to s3://spotter/EXECUTION/NAME."""
    place = ["s3://spotter", {"Get": "Execution.PipelineExecutionId"}, name]
    output = {"S3Uri": {"Std:Join": {"On": "/", "Values": place}}}
    output |= {"LocalPath": "/opt/ml/processing/out"}
    return {
        "Name": name,
        "Type": "Processing",
        "Arguments": {
            "RoleArn": ROLE,
            "AppSpecification": {
                "ImageUri": "any:1",
                "ContainerEntrypoint": ["sh", "-c", f"cd /opt/ml/processing; {script}", "sh"],
                "ContainerArguments": list(arguments),
            },
            "ProcessingResources": {"ClusterConfig": {"InstanceType": "ml.m5.large"}},
            "ProcessingOutputConfig": {"Outputs": [{"OutputName": "out", "S3Output": output}]},
        },
    } | fields


def create_pipeline(server, *steps, parameters=()):
    definition = {"Version": "2020-12-01", "Parameters": parameters, "Steps": steps}
    server.sagemaker.create_pipeline(
        PipelineName="p", RoleArn=ROLE, PipelineDefinition=json.dumps(definition)
    )


def start_pipeline(server, **values):
    given = [{"Name": name, "Value": value} for name, value in values.items()]
    answer = server.sagemaker.start_pipeline_execution(PipelineName="p", PipelineParameters=given)
    return answer["PipelineExecutionArn"]
