/* The operations of SageMaker's API. */
#include "server/pipelines/executions.h"
#include "server/pipelines/pipelines.h"
#include "server/sagemaker/jobs.h"
#include "server/sagemaker/list_jobs.h"
#include "server/sagemaker/list_trials.h"
#include "server/sagemaker/models.h"
#include "server/sagemaker/packages.h"
#include "server/sagemaker/resources.h"
#include "server/sagemaker/tags.h"
#include "server/serving/endpoints.h"

static void answer(struct exchange *exchange)
{
    static const struct operation operations[] = {
        {"CreateTrainingJob", jobs_create, .kind = &job_kind_training},
        {"DescribeTrainingJob", jobs_describe, .kind = &job_kind_training},
        {"ListTrainingJobs", list_jobs, .kind = &job_kind_training},
        {"StopTrainingJob", jobs_stop, .kind = &job_kind_training},
        {"DeleteTrainingJob", jobs_delete, .kind = &job_kind_training},
        {"CreateProcessingJob", jobs_create, .kind = &job_kind_processing},
        {"DescribeProcessingJob", jobs_describe, .kind = &job_kind_processing},
        {"ListProcessingJobs", list_jobs, .kind = &job_kind_processing},
        {"StopProcessingJob", jobs_stop, .kind = &job_kind_processing},
        {"DeleteProcessingJob", jobs_delete, .kind = &job_kind_processing},
        {"CreateHyperParameterTuningJob", jobs_create, .kind = &job_kind_tuning},
        {"DescribeHyperParameterTuningJob", jobs_describe, .kind = &job_kind_tuning},
        {"ListHyperParameterTuningJobs", list_jobs, .kind = &job_kind_tuning},
        {"StopHyperParameterTuningJob", jobs_stop, .kind = &job_kind_tuning},
        {"DeleteHyperParameterTuningJob", jobs_delete, .kind = &job_kind_tuning},
        {"ListTrainingJobsForHyperParameterTuningJob", .run = list_trials},
        {"CreateTransformJob", jobs_create, .kind = &job_kind_transform},
        {"DescribeTransformJob", jobs_describe, .kind = &job_kind_transform},
        {"ListTransformJobs", list_jobs, .kind = &job_kind_transform},
        {"StopTransformJob", jobs_stop, .kind = &job_kind_transform},
        {"CreateModel", models_create, .type = &resource_model},
        {"DescribeModel", resources_describe, .type = &resource_model},
        {"ListModels", resources_list, .type = &resource_model},
        {"DeleteModel", resources_delete, .type = &resource_model},
        {"CreateEndpointConfig", models_create_config, .type = &resource_endpoint_config},
        {"DescribeEndpointConfig", resources_describe, .type = &resource_endpoint_config},
        {"ListEndpointConfigs", resources_list, .type = &resource_endpoint_config},
        {"DeleteEndpointConfig", resources_delete, .type = &resource_endpoint_config},
        {"CreateEndpoint", endpoints_create, .type = &resource_endpoint},
        {"DescribeEndpoint", endpoints_describe, .type = &resource_endpoint},
        {"ListEndpoints", resources_list, .type = &resource_endpoint},
        {"DeleteEndpoint", endpoints_delete, .type = &resource_endpoint},
        {"UpdateEndpoint", endpoints_update, .type = &resource_endpoint},
        {"CreateModelPackageGroup", packages_create_group, .type = &resource_package_group},
        {"DescribeModelPackageGroup", resources_describe, .type = &resource_package_group},
        {"ListModelPackageGroups", resources_list, .type = &resource_package_group},
        {"DeleteModelPackageGroup", packages_delete_group, .type = &resource_package_group},
        {"CreateModelPackage", packages_create, .type = &resource_package},
        {"DescribeModelPackage", resources_describe, .type = &resource_package},
        {"ListModelPackages", resources_list, .type = &resource_package},
        {"DeleteModelPackage", resources_delete, .type = &resource_package},
        {"UpdateModelPackage", packages_update, .type = &resource_package},
        {"CreatePipeline", pipelines_create, .type = &resource_pipeline},
        {"DescribePipeline", resources_describe, .type = &resource_pipeline},
        {"ListPipelines", resources_list, .type = &resource_pipeline},
        {"DeletePipeline", pipelines_delete, .type = &resource_pipeline},
        {"UpdatePipeline", pipelines_update, .type = &resource_pipeline},
        {"StartPipelineExecution", executions_start, .type = &resource_execution},
        {"DescribePipelineExecution", resources_describe, .type = &resource_execution},
        {"StopPipelineExecution", executions_stop, .type = &resource_execution},
        {"ListPipelineExecutions", resources_list, .type = &resource_execution},
        {"ListPipelineExecutionSteps", executions_list_steps, .type = &resource_execution},
        {"ListPipelineParametersForExecution", executions_list_parameters,
         .type = &resource_execution},
        {"DescribePipelineDefinitionForExecution", executions_describe_definition,
         .type = &resource_execution},
        {"ListTags", .run = tags_list},
        {"AddTags", .run = tags_add},
        {"DeleteTags", .run = tags_delete},
        {0},
    };
    /* The AWS CLI's waiter gives up on a missing job only if that is a ValidationException. */
    static const struct json_api api = {
        &service_sagemaker,    "SageMaker.",          operations,
        "ValidationException", "ValidationException", "ResourceInUse"};
    json_protocol_answer(exchange, &api);
}

const struct service service_sagemaker = {"sagemaker", .answer = answer,
                                          .refuse = json_protocol_refuse};
