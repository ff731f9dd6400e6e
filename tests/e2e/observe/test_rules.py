"""Debugger rules on running jobs, and the host's side of the Debugger hook."""

import json
import os
import signal

import pytest
from harness import wait_until, write

METRICS = ["--metric", r"loss=train (\S+)", "--metric", r"val_loss=val (\S+)"]
ON_SCALARS = ["LossNotDecreasing", "ExplodingTensor", "Overfit", "Overtraining"]
EPOCHS = """
    import random, sys, time
    random.seed(1)
    for epoch in range(40):
        train, val = eval(sys.argv[1])
        print("train", train * random.gauss(1, 0.02), "val", val * random.gauss(1, 0.02))
    time.sleep(float(sys.argv[2]))
"""


def flags(*rules):
    return [word for rule in rules for word in ("--rule", rule)]


def statuses(answer):
    return [
        (status["RuleConfigurationName"], status["RuleEvaluationStatus"])
        for status in answer["DebugRuleEvaluationStatuses"]
    ]


def job_file(spotter, **fields):
    request = {"HyperParameters": {"sagemaker_program": "train.py"}} | fields
    return ["--source-dir", ".", "--job", write(spotter.folder / "job.json", json.dumps(request))]


@pytest.mark.parametrize(
    ("losses", "fired"),
    [
        ("2 - epoch / 30, 2 - epoch / 30", []),
        ("2 - epoch / 30, 1.5 + abs(epoch - 15) / 30", ["Overfit", "Overtraining"]),
        ("2 if epoch < 39 else float('nan'), 2 - epoch / 30", ON_SCALARS[:2]),
    ],
)
def test_each_rule_finds_its_fault_and_no_other(spotter, losses, fired):
    spotter.script(EPOCHS)
    rules = [*ON_SCALARS, "StalledTrainingRule"]
    result = spotter("run", "--name", "j", *METRICS, *flags(*rules), "train.py", losses, 0)
    expected = {rule: "IssuesFound" if rule in fired else "NoIssuesFound" for rule in rules}
    if "nan" in losses:
        expected |= {"Overfit": "Error", "Overtraining": "Error"}  # They cannot compare a NaN.
    assert statuses(spotter.describe("j")) == list(expected.items())
    assert [rule for rule in rules if f"the rule {rule} has fired: " in result.stderr] == fired


def test_a_rule_stops_its_job_without_showing_stopping(spotter):
    spotter.script("""
        import os, signal, time
        def save(*_):
            print("saving")
            while not os.path.exists(os.environ["GO"]): time.sleep(0.05)
            os._exit(0)
        signal.signal(signal.SIGTERM, save)
        print("train nan")
        time.sleep(600)
    """)
    go = spotter.folder / "go"
    options = [*METRICS, *flags("ExplodingTensor:stop"), "-e", f"GO={go}", "--retries", "1"]
    spotter("run", "-d", "--name", "j", *options, "train.py")
    spotter.wait_for_output("j", "saving")
    assert spotter.describe("j")["TrainingJobStatus"] == "InProgress"
    go.touch()
    spotter("wait", "j", code=143)
    text = spotter("describe", "j").stdout
    assert "Stopped: Stopped by the rule ExplodingTensor\n" in text
    assert "Rules        ExplodingTensor: IssuesFound: loss was NaN\n" in text
    assert "Attempt      1\n" in text


def test_one_threshold_warns_and_a_later_one_stops(spotter):
    spotter.script("import time; print('begun'); time.sleep(600)")
    rules = flags("StalledTrainingRule:threshold=1", "StalledTrainingRule:threshold=4,stop")
    errors = spotter("run", "--name", "j", *rules, "train.py", code=143).stderr
    assert "the rule StalledTrainingRule-2 stops the job" in errors
    first, second = spotter.describe("j")["DebugRuleEvaluationStatuses"]
    assert first["StatusDetails"].startswith("Stalled: no progress for ")
    assert first["RuleEvaluationStatus"] == second["RuleEvaluationStatus"] == "IssuesFound"


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_threshold_fires_its_rule_and_only_the_stall_limit_ends_the_job(spotter, hosts):
    spotter.script("import time; print('begun'); time.sleep(600)")
    options = ["--hosts", hosts, "--stall-after", "1.5s", "--on-stall", "fail"]
    rule = flags("StalledTrainingRule:threshold=500ms")
    errors = spotter("run", "--name", "j", *options, *rule, "train.py", code=1).stderr
    job = spotter.describe("j")
    assert statuses(job) == [("StalledTrainingRule", "IssuesFound")]
    assert job["Spotter"]["Stall"]["LimitSeconds"] == 1.5
    assert errors.count("ending the stalled script") == 1
    assert errors.partition("ending the stalled script")[0].count("warning: Stalled: ") >= 2


def test_a_slip_is_refused(spotter):
    spotter.script("")
    for rule, complaint in {
        "LossNotDecresing": "did you mean LossNotDecreasing?",
        "DeadRelu": "it has StalledTrainingRule, LossNotDecreasing, ",
        "Overfit:patiense=2": "no parameter 'patiense'; did you mean patience?",
        "Overfit:patience=-1": "patience: '-1' is not a whole number",
        "Overfit:halt": "'halt' is neither KEY=VALUE nor 'stop'",
        "StalledTrainingRule:threshold=0": "threshold: it must be more than 0",
    }.items():
        assert complaint in spotter("run", "--rule", rule, "train.py", code=2).stderr
    assert json.loads(spotter("ls", "--json").stdout) == {"TrainingJobSummaries": []}


def test_what_is_not_evaluated_never_reads_as_no_issues(server):
    def rules(*names):
        return [
            {
                "RuleConfigurationName": name,
                "RuleEvaluatorImage": "any:1",
                "RuleParameters": {"rule_to_invoke": name},
            }
            for name in names
        ]

    server.submit(
        "j",
        "echo begun; sleep 600",
        DebugRuleConfigurations=rules("DeadRelu", "StalledTrainingRule"),
        ProfilerRuleConfigurations=rules("ProfilerReport"),
    )
    wanted = [("DeadRelu", "Error"), ("StalledTrainingRule", "InProgress")]
    wait_until(lambda: statuses(server.describe("j")) == wanted, "the rules to start")
    os.kill(server.spotter.pid_of("_keeper"), signal.SIGKILL)
    answer = server.wait("j")
    assert statuses(answer) == [("DeadRelu", "Error"), ("StalledTrainingRule", "Error")]
    assert "no rule 'DeadRelu'" in answer["DebugRuleEvaluationStatuses"][0]["StatusDetails"]
    assert answer["ProfilerRuleEvaluationStatuses"][0]["RuleEvaluationStatus"] == "Error"


def test_a_hook_that_nobody_chose_is_left_out(spotter):
    spotter.script("""
        import os
        files = os.listdir(os.environ["SM_INPUT_CONFIG_DIR"])
        print(os.environ["USE_SMDEBUG"], "debughookconfig.json" in files)
    """)
    debug = spotter.folder / "debug"
    hook = {"S3OutputPath": str(debug), "CollectionConfigurations": []}
    assert spotter("run", *job_file(spotter, DebugHookConfig=hook)).stdout == "0 False\n"
    assert not debug.exists()


SAVES = """
    import json, os, pathlib
    usual = "/opt/ml/input/config/debughookconfig.json"
    config = json.load(open(os.environ.get("SMDEBUG_CONFIG_FILE_PATH", usual)))
    assert "USE_SMDEBUG" not in os.environ and config["HookParameters"] == {"save_interval": "2"}
    for name in ("whole", "unfinished.tmp"):
        pathlib.Path(config["LocalPath"], f"{os.environ['SM_CURRENT_HOST']}-{name}").write_text("x")
"""


@pytest.mark.parametrize(("user", "hosts"), [("spotter", 2), ("confined", 1)])
def test_a_chosen_hook_has_its_folder_stored_and_its_end_marked(request, user, hosts):
    spotter = request.getfixturevalue(user)
    spotter.script(SAVES)
    hook = {"S3OutputPath": str(spotter.home / "debug"), "HookParameters": {"save_interval": "2"}}
    spotter("run", "--name", "j", "--hosts", hosts, *job_file(spotter, DebugHookConfig=hook))
    assert sorted(os.listdir(spotter.home / "debug/j/debug-output")) == [
        *(f"algo-{host + 1}-whole" for host in range(hosts)),
        "training_job_end.ts",
    ]


def test_the_server_keeps_debug_output_from_the_machines_folders(server):
    hook = {"S3OutputPath": f"file://{server.spotter.folder}", "HookParameters": {"a": "b"}}
    with pytest.raises(server.sagemaker.exceptions.ClientError, match="DebugHookConfig"):
        server.submit("j", DebugHookConfig=hook)


def test_rm_takes_tensors_from_the_embedded_store_and_from_no_other_place(spotter):
    spotter.script(SAVES)
    hook = {"HookParameters": {"save_interval": "2"}}
    named = spotter.home / "store/mine"
    spotter("run", "--name", "a", *job_file(spotter, DebugHookConfig=hook))
    hook["S3OutputPath"] = str(named)
    spotter("run", "--name", "b", *job_file(spotter, DebugHookConfig=hook))
    assert spotter.stored("a", "debug-output/algo-1-whole").exists()
    spotter("rm", "a", "b")
    assert not spotter.stored("a").exists()
    assert (named / "b/debug-output/algo-1-whole").exists()


def test_a_rule_does_not_vouch_for_lines_that_were_skipped(spotter):
    spotter.script("print('a=1'); print('a' * 40 + '=12')")
    spotter(
        "run", "--name", "j", "--metric", r"x=^(?:a+)+=(\d)$", *flags("ExplodingTensor"), "train.py"
    )
    answer = spotter.describe("j")
    assert statuses(answer) == [("ExplodingTensor", "Error")]
    assert "were skipped" in answer["DebugRuleEvaluationStatuses"][0]["StatusDetails"]
    assert [metric["MetricName"] for metric in answer["FinalMetricDataList"]] == ["x"]


def test_rules_see_printed_losses_and_an_unmatched_metric_is_mentioned(spotter):
    spotter.script("""
        print({"loss": 0.5, "eval_loss": 1, "epoch": 1})
        print({"loss": float("nan"), "epoch": 2})
    """)
    metrics = ["--metric", r"acc=acc: (\S+)", "--metric", r"eval_loss='eval_loss': (\d)"]
    result = spotter("run", "--name", "j", *metrics, *flags("ExplodingTensor"), "train.py")
    assert "has fired: loss was NaN" in result.stderr
    assert "the metric acc has no points" in result.stderr
    assert "the metric eval_loss" not in result.stderr
    points = map(json.loads, spotter("metrics", "--json", "j", "*loss").stdout.splitlines())
    assert [(point["Source"], point["Metric"], point["Value"]) for point in points] == [
        ("regex", "eval_loss", 1),
        ("printed", "loss", 0.5),
        ("printed", "loss", "NaN"),
    ]
