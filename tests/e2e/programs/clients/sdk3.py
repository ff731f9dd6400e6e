"""What a user of SageMaker Python SDK v3 would run: `sdk3.py NAME THEN`, in a folder with data/."""

import logging
import sys
from pathlib import Path

from sagemaker.core.helper.session_helper import Session, get_execution_role
from sagemaker.core.utils.exceptions import FailedStatusError
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, InputData, SourceCode

logging.basicConfig(level=logging.INFO)  # or the SDK prints no line of the job
role = get_execution_role()
print("role", role, "bucket", Session(sagemaker_config={"SchemaVersion": "1.0"}).default_bucket())
name, then = sys.argv[1:]
trainer = ModelTrainer(
    training_image="registry.invalid/team/trainer:1",
    role=role,
    base_job_name=name,
    source_code=SourceCode(
        source_dir=str(Path(__file__).parent / "plain_code"), entry_script="count.py"
    ),
    compute=Compute(instance_type="ml.m5.large", instance_count=1),
    hyperparameters={"then": then},
)
try:
    trainer.train([InputData(channel_name="training", data_source="data")])
except FailedStatusError as error:
    print("train raised:", error)
