"""A job's numbers through the server: FinalMetricDataList, CloudWatch and Prometheus."""

import math
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta

import botocore.model
import pytest
from botocore.exceptions import ClientError
from harness import wait_until
from prometheus_client.parser import text_string_to_metric_families

ODD = 'a "b" \\ <c>'
DEFINITIONS = [
    {"Name": "train:loss", "Regex": "loss=(.*?);"},
    {"Name": ODD, "Regex": "odd=(\\S+)"},
    {"Name": "never", "Regex": "absent=(\\S+)"},
]
PRINTS = "echo 'loss=4;'; echo 'loss=1; odd=nan'; echo 'loss=2.5;'"


def submit(server, name, script):
    algorithm = {"TrainingImage": "any:1", "TrainingInputMode": "File"}
    server.submit(
        name, script, AlgorithmSpecification=algorithm | {"MetricDefinitions": DEFINITIONS}
    )


def statistics(client, metric, **changes):
    now = datetime.now(UTC)
    request = {
        "Namespace": "/aws/sagemaker/TrainingJobs",
        "MetricName": metric,
        "Dimensions": [{"Name": "TrainingJobName", "Value": "j"}],
        "StartTime": now - timedelta(hours=1),
        "EndTime": now + timedelta(minutes=1),
        "Period": 86400,
        "Statistics": ["SampleCount", "Average", "Sum", "Minimum", "Maximum"],
    }
    answer = client.get_metric_statistics(**request | changes)
    assert answer["Label"] == metric
    return answer["Datapoints"]


@pytest.mark.parametrize("protocol", ["json", "query"])
def test_a_jobs_metrics_are_in_its_description_and_in_cloudwatch(server, monkeypatch, protocol):
    submit(server, "j", PRINTS)
    final = {item["MetricName"]: item for item in server.wait("j")["FinalMetricDataList"]}
    assert set(final) == {"train:loss", ODD}
    assert final["train:loss"]["Value"] == 2.5 and math.isnan(float(final[ODD]["Value"]))

    monkeypatch.setattr(botocore.model, "PRIORITY_ORDERED_SUPPORTED_PROTOCOLS", (protocol,))
    client = server.client("cloudwatch")
    assert client.meta.service_model.resolved_protocol == protocol
    (point,) = statistics(client, "train:loss")
    assert point.pop("Timestamp") <= final["train:loss"]["Timestamp"]
    expected = {"SampleCount": 3, "Average": 2.5, "Sum": 7.5, "Minimum": 1, "Maximum": 4}
    assert point == expected | {"Unit": "None"}
    assert math.isnan(float(statistics(client, ODD)[0]["Average"]))

    for_years = {"StartTime": datetime(2001, 1, 1), "EndTime": datetime(2100, 1, 1), "Period": 1}
    assert sum(p["SampleCount"] for p in statistics(client, "train:loss", **for_years)) == 3
    assert statistics(client, "train:loss", Dimensions=[{"Name": "Host", "Value": "j/algo-1"}])
    for other in [
        {"Dimensions": [{"Name": "Host", "Value": "j/algo-2"}]},
        {"Dimensions": [{"Name": "TrainingJobName", "Value": "unknown"}]},
        {"Namespace": "AWS/EC2"},
        {"EndTime": datetime.now(UTC) - timedelta(minutes=30)},
    ]:
        assert statistics(client, "train:loss", **other) == []
    assert statistics(client, "never") == []
    with pytest.raises(ClientError, match="InvalidParameterValue.*Statistics must"):
        statistics(client, "train:loss", Statistics=["p99"])
    with pytest.raises(ClientError, match="ListDashboards is not supported"):
        client.list_dashboards()


def scrape(server, token):
    request = urllib.request.Request(f"{server.url}/metrics")
    if token:
        request.add_header("Authorization", f"Bearer {token}")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def test_prometheus_sees_the_running_jobs(server):
    token_file = server.spotter.home / "prometheus-token"
    token = token_file.read_text()
    assert token_file.stat().st_mode & 0o077 == 0
    for wrong in [None, token[:-1], server.env["AWS_SECRET_ACCESS_KEY"]]:
        with pytest.raises(urllib.error.HTTPError, match="401"):
            scrape(server, wrong)

    submit(server, "done", "true")
    submit(server, "j", f"{PRINTS}; echo x > /opt/ml/checkpoints/state; sleep 600")
    server.wait("done")
    commit = ("spotter_mirror_last_commit_timestamp_seconds", "j")
    wanted = {
        commit,
        ("spotter_job_metric", ODD, "j"),
        ("spotter_job_usage", "MemoryUtilization", "j"),
    }
    wait_until(lambda: wanted <= set(scrape(server, token)), "a commit and the first numbers")
    samples = scrape(server, token)
    assert samples["spotter_jobs", "Completed"] == samples["spotter_jobs", "InProgress"] == 1
    assert samples["spotter_jobs", "Failed"] == samples["spotter_job_stalled", "j"] == 0
    assert samples["spotter_job_info", "Training", "j"] == 1
    assert samples["spotter_job_metric", "j", "train:loss"] == 2.5
    assert math.isnan(samples["spotter_job_metric", ODD, "j"])
    assert samples["spotter_mirror_lag_seconds", "j"] == 0
    assert not any("done" in key for key in samples)

    server.s3.create_bucket(Bucket="metrics")
    assert server.s3.list_objects(Bucket="metrics")["Name"] == "metrics"
