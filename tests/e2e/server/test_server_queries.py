"""No member of a query is passed over or misread."""

import pytest
from botocore.exceptions import ClientError

GROUP = {"logGroupName": "/aws/sagemaker/TrainingJobs"}


def test_members_are_honoured_or_refused(server):
    sagemaker, logs = server.sagemaker, server.logs
    arn = server.submit("a")["TrainingJobArn"]
    server.submit("b")
    server.wait("a")

    assert not sagemaker.list_training_jobs(WarmPoolStatusEquals="InUse")["TrainingJobSummaries"]
    with pytest.raises(ClientError, match="NameContains"):
        sagemaker.list_training_jobs(NameContains="a" * 64)
    with pytest.raises(ClientError, match="TagKeys"):
        sagemaker.delete_tags(ResourceArn=arn, TagKeys=["key"] * 51)

    paginator = logs.get_paginator("describe_log_streams")
    pages = paginator.paginate(**GROUP, descending=True, PaginationConfig={"PageSize": 1})
    streams = [stream["logStreamName"] for page in pages for stream in page["logStreams"]]
    assert [stream[:2] for stream in streams] == ["b/", "a/"]
    with pytest.raises(ClientError, match="orderBy"):
        logs.describe_log_streams(**GROUP, orderBy="LastEventTime")

    page = logs.get_log_events(**GROUP, logStreamName=streams[1], nextToken="f/999")
    assert (page["events"], page["nextForwardToken"]) == ([], "f/999")
    with pytest.raises(ClientError, match="nextToken"):
        logs.get_log_events(**GROUP, logStreamName=streams[1], nextToken="x/0")
    server.wait("b")
