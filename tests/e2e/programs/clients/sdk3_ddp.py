"""What a user of SageMaker Python SDK v3 would run to train with torchrun on two hosts."""

import logging
from pathlib import Path

from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, SourceCode
from sagemaker.train.distributed import Torchrun

logging.basicConfig(level=logging.INFO)  # or the SDK prints no line of the job
ModelTrainer(
    training_image="registry.invalid/team/trainer:1",
    role="arn:aws:iam::000000000000:role/spotter",
    base_job_name="torchrun",
    source_code=SourceCode(
        source_dir=str(Path(__file__).parents[4] / "examples/ddp"), entry_script="train.py"
    ),
    compute=Compute(instance_type="ml.m5.large", instance_count=2),
    distributed=Torchrun(process_count_per_node=1),
).train()
