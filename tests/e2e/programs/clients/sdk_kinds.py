"""What a user of SDK v2 or v3 would run to process or to tune: `sdk_kinds.py 2|3 process|tune`."""

import sys
from pathlib import Path

ROLE = "arn:aws:iam::000000000000:role/spotter"
IMAGE = "registry.invalid/team/trainer:1"
MACHINE = {"instance_type": "ml.m5.large", "instance_count": 1}
RAW, SUMS = "/opt/ml/processing/raw", "/opt/ml/processing/sums"
METRICS = [{"Name": "loss", "Regex": "loss=(.*?);"}]
version, flow = sys.argv[1:]
name = f"{flow}{version}"

(code := Path(name)).mkdir()
(code / "helper.py").write_text(
    "def total(text): return sum(map(int, text.replace(',', ' ').split()))"
)
(code / "add.py").write_text(f"""
import helper, pathlib, sys
total = helper.total(pathlib.Path("{RAW}/points.csv").read_text())
pathlib.Path("{SUMS}/total").write_text(f"{{total}} {{sys.argv[1:]}}")
print("the total is", total)
""")
(code / "train.py").write_text("""
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--depth", type=int)
parser.add_argument("--act", choices=["relu", "tanh"])
args = parser.parse_known_args()[0]
print(f"loss={args.depth + (args.act == 'tanh') / 2};")
""")


def process2():
    from sagemaker.processing import FrameworkProcessor, ProcessingInput, ProcessingOutput
    from sagemaker.sklearn import SKLearn

    FrameworkProcessor(SKLearn, "1.2-1", ROLE, **MACHINE).run(
        "add.py",
        source_dir=name,
        inputs=[ProcessingInput("data", RAW)],
        outputs=[ProcessingOutput(SUMS, f"s3://spotter/{name}-out")],
        arguments=["two words"],
        job_name=name,
    )


def process3():
    from sagemaker.core import shapes
    from sagemaker.core.processing import FrameworkProcessor

    source = shapes.ProcessingS3Input(s3_uri="data", local_path=RAW, s3_data_type="S3Prefix")
    target = shapes.ProcessingS3Output(
        s3_uri=f"s3://spotter/{name}-out", local_path=SUMS, s3_upload_mode="EndOfJob"
    )
    FrameworkProcessor(IMAGE, ROLE, command=["python3"], **MACHINE).run(
        "add.py",
        source_dir=name,
        inputs=[shapes.ProcessingInput(input_name="raw", s3_input=source)],
        outputs=[shapes.ProcessingOutput(output_name="sums", s3_output=target)],
        arguments=["two words"],
        job_name=name,
    )


def tune2():
    from sagemaker.sklearn import SKLearn
    from sagemaker.tuner import CategoricalParameter, HyperparameterTuner

    estimator = SKLearn("train.py", "1.2-1", source_dir=name, role=ROLE, **MACHINE)
    ranges = {"depth": CategoricalParameter([1, 2]), "act": CategoricalParameter(["relu", "tanh"])}
    tuner = HyperparameterTuner(
        estimator, "loss", ranges, METRICS, "Grid", "Minimize", max_jobs=4, max_parallel_jobs=2
    )
    tuner.fit(job_name=name)
    print("best", HyperparameterTuner.attach(name).best_training_job())
    print("results", sorted(tuner.analytics().dataframe()["FinalObjectiveValue"]))


def tune3():
    from sagemaker.core.parameter import CategoricalParameter, IntegerParameter
    from sagemaker.train import ModelTrainer
    from sagemaker.train.configs import Compute, SourceCode
    from sagemaker.train.tuner import HyperparameterTuner

    source = SourceCode(source_dir=name, entry_script="train.py")
    trainer = ModelTrainer(
        training_image=IMAGE, role=ROLE, source_code=source, compute=Compute(**MACHINE)
    )
    ranges = {"depth": IntegerParameter(1, 2), "act": CategoricalParameter(["relu", "tanh"])}
    tuner = HyperparameterTuner(
        trainer, "loss", ranges, METRICS, "Bayesian", "Minimize", max_jobs=4, max_parallel_jobs=2
    )
    tuner.tune(job_name=name)
    print("best", tuner.best_training_job())
    print("results", sorted(tuner.analytics().dataframe()["FinalObjectiveValue"]))


globals()[name]()
