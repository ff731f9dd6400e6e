"""CreateProcessingJob requests."""

import json

from harness import write

ROOT = "/opt/ml/processing"


def request(name, script, inputs=None, outputs=None, hosts=1, **fields):
    """`inputs` and `outputs` map a folder of ROOT to its URI, or to that and further fields."""

    def entries(kind, places, defaults):
        for number, (folder, place) in enumerate((places or {}).items()):
            uri, more = place if isinstance(place, tuple) else (place, {})
            given = {"S3Uri": str(uri), "LocalPath": f"{ROOT}/{folder}"} | defaults | more
            yield {f"{kind}Name": f"{kind.lower()}-{number}", f"S3{kind}": given}

    cluster = {"InstanceCount": hosts, "InstanceType": "ml.m5.large", "VolumeSizeInGB": 1}
    command = {"ContainerEntrypoint": ["sh", "-ec"], "ContainerArguments": [f"cd {ROOT}; {script}"]}
    return {
        "ProcessingJobName": name,
        "RoleArn": "arn:aws:iam::000000000000:role/spotter",
        "AppSpecification": {"ImageUri": "localhost/image"} | (command if script else {}),
        "ProcessingResources": {"ClusterConfig": cluster},
        "ProcessingInputs": list(entries("Input", inputs, {"S3DataType": "S3Prefix"})),
        "ProcessingOutputConfig": {
            "Outputs": list(entries("Output", outputs, {"S3UploadMode": "EndOfJob"}))
        },
    } | fields


def job_file(spotter, *args, **fields):
    return write(spotter.work / "job.json", json.dumps(request(*args, **fields)))


def files(folder):
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in found}
