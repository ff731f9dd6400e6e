"""Starts examples/count with version 2 of the SageMaker Python SDK. Nothing here knows of Spotter.

Run it after `eval "$(spotter env)"`. Without that, the job would go to your AWS account.
"""

from pathlib import Path

from sagemaker import get_execution_role
from sagemaker.estimator import Estimator

estimator = Estimator(
    entry_point="train.sh",
    source_dir=str(Path(__file__).resolve().parents[1] / "count"),
    image_uri="example.invalid/trainer",
    role=get_execution_role(),
    instance_type="ml.m5.large",
    instance_count=1,
)
estimator.fit()
print("the model is", estimator.model_data)
