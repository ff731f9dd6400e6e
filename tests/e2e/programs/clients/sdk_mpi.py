"""An MPI job on two hosts, as a user of either SDK would start it: `sdk_mpi.py 2|3 IMAGE`."""

import sys
from pathlib import Path

version, image = sys.argv[1:]
code = str(Path(__file__).parent / "mpi_code")
role = "arn:aws:iam::000000000000:role/spotter"

if version == "2":
    from sagemaker.tensorflow import TensorFlow

    TensorFlow(
        entry_point="reduce.py",
        source_dir=code,
        image_uri=image,
        role=role,
        instance_count=2,
        instance_type="ml.p4d.24xlarge",
        distribution={
            "mpi": {"enabled": True, "processes_per_host": 2, "custom_mpi_options": "-x FROM=sdk"}
        },
    ).fit(job_name="sdk", wait=False)
else:
    from sagemaker.train import ModelTrainer
    from sagemaker.train.configs import Compute, SourceCode
    from sagemaker.train.distributed import MPI

    # The driver takes its count for that of all ranks, and would put both on the first host.
    ModelTrainer(
        training_image=image,
        role=role,
        base_job_name="sdk",
        source_code=SourceCode(source_dir=code, entry_script="reduce.py"),
        compute=Compute(instance_type="ml.m5.large", instance_count=2),
        distributed=MPI(process_count_per_node=2, mpi_additional_options=["-map-by", "node"]),
    ).train(wait=False)
