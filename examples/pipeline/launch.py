"""Prepares data, tunes, evaluates, registers, deploys and predicts, with SageMaker's SDK v2.

Run it after `eval "$(spotter env)"`. Without that, the jobs would go to your AWS account. The
server's Python needs scikit-learn.
"""

from pathlib import Path

from sagemaker import ModelPackage, Predictor, Session, get_execution_role
from sagemaker.deserializers import JSONDeserializer
from sagemaker.model import Model
from sagemaker.processing import ProcessingInput, ProcessingOutput
from sagemaker.serializers import CSVSerializer
from sagemaker.sklearn import SKLearn, SKLearnProcessor
from sagemaker.tuner import ContinuousParameter, HyperparameterTuner
from sagemaker.workflow.condition_step import ConditionStep
from sagemaker.workflow.conditions import ConditionGreaterThan
from sagemaker.workflow.fail_step import FailStep
from sagemaker.workflow.functions import JsonGet
from sagemaker.workflow.model_step import ModelStep
from sagemaker.workflow.parameters import ParameterFloat
from sagemaker.workflow.pipeline import Pipeline
from sagemaker.workflow.pipeline_context import PipelineSession
from sagemaker.workflow.properties import PropertyFile
from sagemaker.workflow.steps import CacheConfig, ProcessingStep, TuningStep

HERE = Path(__file__).resolve().parent
WORK = "/opt/ml/processing"
MACHINE = "ml.m5.large"

role, session = get_execution_role(), PipelineSession()
shared = {
    "framework_version": "1.2-1",
    "role": role,
    "instance_type": MACHINE,
    "instance_count": 1,
    "sagemaker_session": session,
}

prepare = ProcessingStep(
    "Prepare",
    SKLearnProcessor(**shared).run(
        str(HERE / "prepare.py"), outputs=[ProcessingOutput(f"{WORK}/data", output_name="data")]
    ),
    cache_config=CacheConfig(True, "P1D"),
)
data = prepare.properties.ProcessingOutputConfig.Outputs["data"].S3Output.S3Uri

models = f"s3://{session.default_bucket()}/iris"
estimator = SKLearn(str(HERE / "train.py"), output_path=models, **shared)
tuner = HyperparameterTuner(
    estimator,
    "loss",
    {"c": ContinuousParameter(1, 100, "Logarithmic")},
    [{"Name": "loss", "Regex": r"loss=(\S+)"}],
    objective_type="Minimize",
    max_jobs=2,
    max_parallel_jobs=2,
)
tune = TuningStep("Tune", tuner.fit({"data": data}))
best = tune.get_top_model_s3_uri(0, session.default_bucket(), "iris")

report = PropertyFile("report", "report", "report.json")
evaluate = ProcessingStep(
    "Evaluate",
    SKLearnProcessor(**shared).run(
        str(HERE / "evaluate.py"),
        inputs=[ProcessingInput(best, f"{WORK}/model"), ProcessingInput(data, f"{WORK}/data")],
        outputs=[ProcessingOutput(f"{WORK}/report", output_name="report")],
    ),
    property_files=[report],
)

model = Model(estimator.training_image_uri(), best, role, sagemaker_session=session)
register = ModelStep(
    "Register", model.register(model_package_group_name="iris", approval_status="Approved")
)
least = ParameterFloat("LeastAccuracy", 0.8)
check = ConditionStep(
    "Check",
    conditions=[ConditionGreaterThan(JsonGet(evaluate.name, report, "accuracy"), least)],
    if_steps=[register],
    else_steps=[FailStep("Refuse", "the model is not accurate enough")],
)

pipeline = Pipeline(
    "iris", [least], steps=[prepare, tune, evaluate, check], sagemaker_session=session
)
pipeline.upsert(role)
pipeline.start().wait(delay=1, max_attempts=600)

versions = session.sagemaker_client.list_model_packages(
    ModelPackageGroupName="iris", ModelApprovalStatus="Approved"
)
newest = versions["ModelPackageSummaryList"][0]["ModelPackageArn"]
package = ModelPackage(role, model_package_arn=newest, sagemaker_session=Session())
package.deploy(1, MACHINE, wait=False)
session.sagemaker_client.get_waiter("endpoint_in_service").wait(
    EndpointName=package.endpoint_name, WaiterConfig={"Delay": 1}
)
predictor = Predictor(
    package.endpoint_name, serializer=CSVSerializer(), deserializer=JSONDeserializer()
)
print("the species are", predictor.predict([[5.1, 3.5, 1.4, 0.2], [7.7, 3.0, 6.1, 2.3]]))
predictor.delete_endpoint()
