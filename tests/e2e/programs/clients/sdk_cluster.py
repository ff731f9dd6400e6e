"""SDK v2: a type that the cluster lacks is refused, and a job on two hosts is waited for."""

from botocore.exceptions import ClientError
from sagemaker.estimator import Estimator


def fit(instance_type):
    Estimator(
        entry_point="counter.py",
        image_uri="any:1",
        role="arn:aws:iam::000000000000:role/spotter",
        instance_count=2,
        instance_type=instance_type,
        environment={"GATE": "/dev/null"},
    ).fit(job_name="sdk")


try:
    fit("ml.c5.xlarge")
except ClientError as error:
    print(error)
fit("ml.g5.xlarge")
