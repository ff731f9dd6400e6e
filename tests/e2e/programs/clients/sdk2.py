"""What a user of SageMaker Python SDK v2 would run: `sdk2.py FLOW`, in a folder that has data/."""

import sys
import time
from pathlib import Path

import boto3
import sagemaker
from sagemaker.debugger import Rule, TensorBoardOutputConfig, rule_configs
from sagemaker.exceptions import UnexpectedStatusException
from sagemaker.pytorch import PyTorch
from sagemaker.s3 import S3Downloader
from sagemaker.tensorflow import TensorFlow

HERE = Path(__file__).parent
role = sagemaker.get_execution_role()
session = sagemaker.Session()


def estimator(script, kind=PyTorch, instance_count=1, **options):
    return kind(
        entry_point=Path(script).name,
        source_dir=str((HERE / script).parent),
        image_uri="registry.invalid/team/trainer:1",
        role=role,
        instance_count=instance_count,
        instance_type="ml.m5.large",
        sagemaker_session=session,
        **options,
    )


def upload(name):
    return session.upload_data("data", key_prefix=f"data/{name}")


def pytorch():
    data = upload("pytorch")
    print("account", boto3.client("sts").get_caller_identity()["Account"])
    own_config = {"SchemaVersion": "1.0"}
    print("role", role, "bucket", sagemaker.Session(sagemaker_config=own_config).default_bucket())
    job = estimator("torch_code/train.py", hyperparameters={"epochs": 20})
    job.fit(data, job_name="pytorch")
    S3Downloader.download(job.model_data, "pytorch", sagemaker_session=session)


def spot():
    job = estimator(
        "torch_code/train.py",
        hyperparameters={"epochs": 20, "pause-at": 7},
        use_spot_instances=True,
        max_run=600,
        max_wait=1200,
        checkpoint_s3_uri="s3://spotter/checkpoints/spot",
        tensorboard_output_config=TensorBoardOutputConfig(
            "s3://spotter/boards", "/opt/ml/output/tensorboard"
        ),
    )
    job.fit(upload("spot"), job_name="spot")
    S3Downloader.download(job.model_data, "spot", sagemaker_session=session)
    boards = job.latest_job_tensorboard_artifacts_path()
    S3Downloader.download(boards, "boards", sagemaker_session=session)


def tensorflow():
    job = estimator(
        "keras_code/train.py",
        TensorFlow,
        hyperparameters={"epochs": 3},
        checkpoint_s3_uri="s3://spotter/checkpoints/keras",
    )
    channels = {name: upload(name) for name in ("train", "validation")}
    job.fit(channels, job_name="keras", logs=False)
    S3Downloader.download(job.model_data, "keras", sagemaker_session=session)
    S3Downloader.download(job.checkpoint_s3_uri, "checkpoints", sagemaker_session=session)


def failure():
    job = estimator("plain_code/count.py", hyperparameters={"then": "fail"})
    try:
        job.fit(upload("failure"), job_name="failure", logs=False)
    except UnexpectedStatusException as error:
        print("fit raised:", error)


def attach():
    job = estimator(
        "plain_code/count.py",
        hyperparameters={"then": "finish"},
        metric_definitions=[{"Name": "rows", "Regex": r"counted (\d+)"}],
    )
    job.fit(upload("attach"), job_name="attach", wait=False)
    attached = PyTorch.attach("attach", sagemaker_session=session)
    print("attached to", attached.entry_point, attached.hyperparameters()["then"])
    attached.logs()
    print("analytics", attached.training_job_analytics.dataframe().values.tolist())
    S3Downloader.download(attached.model_data, "attach", sagemaker_session=session)


def stop():
    job = estimator("plain_code/count.py", hyperparameters={"then": "wait"})
    job.fit(upload("stop"), job_name="stop", wait=False)
    while not Path("may-stop").exists():
        time.sleep(0.1)
    job.latest_training_job.stop()
    job.latest_training_job.wait(logs="None")
    print("it ended", job.latest_training_job.describe()["TrainingJobStatus"])


def stalled():
    stop = rule_configs.StopTraining()
    rules = [
        Rule.sagemaker(
            rule_configs.stalled_training_rule(), rule_parameters={"threshold": "3"}, actions=stop
        ),
        Rule.sagemaker(rule_configs.vanishing_gradient()),
    ]
    job = estimator("plain_code/count.py", hyperparameters={"then": "wait"}, rules=rules)
    job.fit(upload("stalled"), job_name="stalled", logs=False)
    for rule in job.latest_training_job.rule_job_summary():
        print("rule", rule["RuleConfigurationName"], rule["RuleEvaluationStatus"])


def external():
    job = estimator("plain_code/count.py", hyperparameters={"then": "finish"})
    job.fit(upload("external"), job_name="external", logs=False)
    S3Downloader.download(job.model_data, "external", sagemaker_session=session)


def ddp():
    job = estimator(
        "../../../../examples/ddp/train.py",
        instance_count=2,
        distribution={"torch_distributed": {"enabled": True}},
    )
    job.fit(job_name="ddp")


globals()[sys.argv[1]]()
