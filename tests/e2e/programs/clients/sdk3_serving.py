"""Serves a model with the resource classes of SDK v3: `sdk3_serving.py MODEL_URI`."""

import sys

from sagemaker.core import shapes
from sagemaker.core.helper.session_helper import get_execution_role
from sagemaker.core.resources import Endpoint, EndpointConfig, Model, TransformJob

MACHINE = "ml.m5.large"
container = shapes.ContainerDefinition(image="any:1", model_data_url=sys.argv[1])
Model.create(model_name="net", primary_container=container, execution_role_arn=get_execution_role())
variant = shapes.ProductionVariant(
    variant_name="AllTraffic", model_name="net", instance_type=MACHINE, initial_instance_count=1
)
EndpointConfig.create(endpoint_config_name="net", production_variants=[variant])
endpoint = Endpoint.create(endpoint_name="net", endpoint_config_name="net")
source = shapes.TransformS3DataSource(s3_data_type="S3Prefix", s3_uri="s3://spotter/rows")
job = TransformJob.create(
    transform_job_name="batch",
    model_name="net",
    transform_input=shapes.TransformInput(
        data_source=shapes.TransformDataSource(s3_data_source=source),
        content_type="text/csv",
        split_type="Line",
    ),
    transform_output=shapes.TransformOutput(s3_output_path="s3://spotter/batch", accept="text/csv"),
    transform_resources=shapes.TransformResources(instance_type=MACHINE, instance_count=1),
)
endpoint.wait_for_status("InService", poll=1)
answer = endpoint.invoke(body="[[1, 10]]", content_type="application/json")
print("answer", answer.body.read().decode())
job.wait(poll=1)
endpoint.delete()
