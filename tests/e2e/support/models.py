"""Models on a server, and requests for the jobs that run them."""

import io
import tarfile
import textwrap

from harness import wait_until
from serving import ROLE

# Answers each line with its last number times the slope. Some lines are commands.
LINE = """
    import os, time

    def model_fn(folder):
        return int(open(folder + "/slope").read())

    def transform_fn(slope, body, content_type, accept):
        rows = (body if isinstance(body, str) else body.decode()).splitlines()
        if rows == ["crash"]:
            os.abort()
        if rows[0].startswith("await "):
            open(rows[0][6:] + ".begun", "w").close()
            while not os.path.exists(rows[0][6:]):
                time.sleep(0.02)
            rows = ["1"]
        return "".join(f"{slope * int(row.split(',')[-1])}\\n" for row in rows), "text/csv"
"""


def add_model(server, name, script=LINE, slope=2, image="any:1", **variables):
    packed = io.BytesIO()
    files = {"slope": str(slope), "code/inference.py": textwrap.dedent(script)}
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        root = tarfile.TarInfo("")  # as the SDK repacks a model
        root.type, root.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(root)
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    server.s3.put_object(Bucket="spotter", Key=f"models/{name}.tar.gz", Body=packed.getvalue())
    container = {"Image": image, "ModelDataUrl": f"s3://spotter/models/{name}.tar.gz"}
    api = server.sagemaker
    api.create_model(
        ModelName=name,
        ExecutionRoleArn=ROLE,
        PrimaryContainer=container | {"Environment": variables},
    )
    variant = {"VariantName": "AllTraffic", "ModelName": name, "InstanceType": "ml.m5.large"}
    api.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])


def settled(server, endpoint):
    def look():
        answer = server.sagemaker.describe_endpoint(EndpointName=endpoint)
        return not answer["EndpointStatus"].endswith("ing") and answer

    return wait_until(look, f"the endpoint {endpoint}")


def deploy(server, endpoint, model):
    server.sagemaker.create_endpoint(EndpointName=endpoint, EndpointConfigName=model)
    return settled(server, endpoint)


def transform_request(name, model, prefix, given=None, answers=None, **fields):
    source = {"S3DataType": "S3Prefix", "S3Uri": f"s3://spotter/{prefix}"}
    return {
        "TransformJobName": name,
        "ModelName": model,
        "TransformInput": {
            "DataSource": {"S3DataSource": source},
            "ContentType": "text/csv",
            "SplitType": "Line",
        }
        | (given or {}),
        "TransformOutput": {"S3OutputPath": f"s3://spotter/{name}", "Accept": "text/csv"}
        | (answers or {}),
        "TransformResources": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
    } | fields


def transformed(server, name):
    """The ended job's description, and its answers by key."""
    server.spotter("wait", name, code=None)
    prefix = f"{name}/"
    listed = server.s3.list_objects_v2(Bucket="spotter", Prefix=prefix).get("Contents", [])
    return server.sagemaker.describe_transform_job(TransformJobName=name), {
        key.removeprefix(prefix): server.s3.get_object(Bucket="spotter", Key=key)["Body"].read()
        for key in (entry["Key"] for entry in listed)
    }
