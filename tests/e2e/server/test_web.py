"""Who gets at the web page, and what it is told. test_web_page.py has the browser."""

import csv
import fcntl
import io
import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, free_port, untar, wait_until, write
from paging import Page, copy_job
from serving import Serving
from stores import SECRET_KEY, Minio


def test_only_the_link_signs_in_and_only_from_our_own_site(spotter):
    server = Serving(spotter, "--allow-host", "gpu1.example")
    page = Page(server)
    assert page("ListJobs")["Jobs"] == []
    api_secret = server.env["AWS_SECRET_ACCESS_KEY"]
    for key in [None, "", page.key[:-1], page.key + "0", api_secret]:
        refused = page.post("ListJobs", {"X-Spotter-Key": key, "Cookie": f"key={page.key}"})
        assert (refused.status, json.loads(refused.body)["__type"]) == (403, "SignedOut")

    for host, origin, status in [
        ("localhost:9000", "http://localhost:9000", 200),
        ("[::1]:9000", "http://[::1]:9000", 200),
        ("GPU1.example", "https://GPU1.example", 200),
        ("localhost:9000", "http://localhost:9001", 403),
        ("localhost:9000", "null", 403),
        (page.host, "http://other.example", 403),
        ("other.example", "http://other.example", 403),
        ("localhost.other.example", None, 403),
        ("127.0.0.1.other.example:80", None, 403),
        ("", None, 403),
    ]:
        assert page.post("ListJobs", {"Host": host, "Origin": origin}).status == status, host
    assert b"--allow-host" in page.send("/ui/", {"Host": "other.example"}).body
    preflight = page.send("/ui/api", method="OPTIONS")
    assert preflight.status == 405 and "Access-Control-Allow-Origin" not in preflight.headers
    assert "only a name" in spotter("serve", "--allow-host", "http://a", code=2).stderr

    server.submit("job", "env")
    spotter("wait", "job")
    files = [path for path in spotter.home.rglob("*") if path.is_file()]
    assert not any(page.key.encode() in path.read_bytes() for path in files)
    server.stop()
    server.start()
    assert page.post("ListJobs").status == 403 and Page(server)("ListJobs")["Total"] == 1
    server.stop()


def test_the_page_is_embedded_and_the_apis_keep_their_routes(server):
    page = Page(server)
    for path in (ROOT / "src/server/web/static").iterdir():
        response = page.send(f"/ui/{path.name}")
        assert response.body == path.read_bytes() and "Set-Cookie" not in response.headers
        policy = response.headers["Content-Security-Policy"]
        assert (
            policy.startswith("default-src 'none'; script-src 'self';") and "unsafe" not in policy
        )
    assert page.send("/ui").headers["Location"] == "/ui/"
    assert page.send("/ui/", {"Authorization": "Basic b2Y6cHJveHk="}).status == 200
    assert page.send("/ui/../spotter/a.html").status == 404

    assert [bucket["Name"] for bucket in server.s3.list_buckets()["Buckets"]] == ["spotter"]
    place = {"Bucket": "spotter", "Key": "a.html"}
    server.s3.put_object(**place, Body=b"<html>", ContentType="text/html")
    presigned = server.s3.generate_presigned_url("get_object", place).removeprefix(server.url)
    assert page.send(presigned).headers["Content-Security-Policy"] == "sandbox"
    for path in ["/", "/spotter/a.html"]:
        assert b"MissingAuthenticationToken" in page.send(path, {"X-Spotter-Key": page.key}).body


def test_a_log_and_the_list_of_jobs_are_paged_and_searched(server):
    script = r"""
        seq -f "$SM_CURRENT_HOST line %g" 700
        printf 'NUL \0 and \377 Needle\nno end'
    """
    spotter, page = server.spotter, Page(server)
    spotter(
        "run", "--name", "job", "--hosts", 2, spotter.script(script, "run.sh"), errors="replace"
    )

    def read(start, **fields):
        lines = []
        while (answer := page("ReadLog", Name="job", Start=start, **fields))["Next"] != start:
            lines, start = lines + answer["Lines"], answer["Next"]
        return lines

    lines = read(0)
    assert [line[0] for line in lines] == list(range(len(lines)))
    assert read(len(lines), Backwards=True) == lines[::-1]
    for host in [0, 1]:
        printed = [f"algo-{host + 1} line {n}" for n in range(1, 701)]
        printed += ["NUL \0 and \ufffd Needle", "no end"]
        assert [text for _, _, at, stream, text in lines if (at, stream) == (host, 1)] == printed
        assert [text for *_, stream, text in read(0, Host=host) if stream == 1] == printed
    assert [line[2] for line in read(0, Search="nEEdle", Host=1)] == [1]
    assert len(read(0, Search="line 7")) == 24 and read(0, Search=".*") == []
    assert page.post("ReadLog", Name="job", Host=2).status == 400

    log = page.download("job", "log")
    assert log.body.count(b"\n") == len(lines) and b"\n[algo-2] algo-2 line 700\n" in log.body

    copy_job(spotter, "job", 60)
    first, rest = (page("ListJobs", Search="COPY", Offset=offset) for offset in [0, 50])
    names = [job["TrainingJobName"] for job in first["Jobs"] + rest["Jobs"]]
    assert names == [f"copy-{n}" for n in reversed(range(60))]
    assert first["Counts"] == {"All": 60, "Completed": 60}
    assert page("ListJobs", Status="Failed")["Total"] == 0


def test_the_list_is_searched_and_sorted_by_what_jobs_were_given_and_measured(server):
    spotter, page = server.spotter, Page(server)
    script = spotter.script('echo "loss $LOSS acc $LOSS"; [ $LOSS != 9 ] || nosuchtool', "run.sh")
    metrics = ["--metric", r"loss=loss (\S+)", "--metric", r"acc=acc (\S+)"]
    secret = "hunter2-hunter2"

    def run(name, loss, *arguments):
        spotter("run", "--name", name, "-e", f"LOSS={loss}", *metrics, *arguments, code=None)

    def names(**query):
        return " ".join(job["TrainingJobName"] for job in page("ListJobs", **query)["Jobs"])

    def tag(name, **tags):
        arn = server.describe(name)["TrainingJobArn"]
        pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
        server.sagemaker.add_tags(ResourceArn=arn, Tags=pairs)

    run("a10", 0.5, "-p", "lr=0.1", "-p", f"db_password={secret}", script)
    run("a9", 0.25, script, "--lr", "0.15", "--api-key", secret)
    run("nan", "nan", script, "lr=2e-3", "min_lr=0.1")
    run("bad", 9, script, "--lr=auto")
    spotter("run", "--name", "bare", spotter.script("true", "bare.sh"))

    assert names() == "bare bad nan a9 a10" and names(Reverse=True) == "a10 a9 nan bad bare"
    assert names(Sort="name") == "a9 a10 bad bare nan"
    assert names(Sort="parameter:lr") == "nan a10 a9 bad bare"
    assert names(Sort="metric:loss") == "a9 a10 bad nan bare"
    assert names(Sort="metric:acc") == names(Sort="metric:loss", Reverse=True)
    assert names(Sort="metric:acc") == "bad a10 a9 nan bare"
    assert names(Sort="metric:loss", Offset=3) == "nan bare"
    jobs = page("ListJobs", Sort="time")["Jobs"]
    lengths = [job["TrainingEndTime"] - job["CreationTime"] for job in jobs]
    assert lengths == pytest.approx(sorted(lengths, reverse=True), abs=0.002)
    assert names(Search="LR=0.1") == "a10" and names(Search=" lr=  a1") == "a10"
    assert names(Search="nosuchtool") == names(Status="Failed") == "bad"
    answer = page("ListJobs", Search="lr=")
    assert answer["Counts"] == {"All": 4, "Completed": 3, "Failed": 1}
    assert answer["Goals"] == {"loss": "Lowest", "acc": "Highest"}
    assert [job["Metrics"]["loss"] for job in answer["Jobs"]] == [9, "NaN", 0.25, 0.5]

    # These rows are in the server's memory by now, and must not outlast what they were read from.
    tag("a10", note="two words", copy=f"of {secret}", hub_token="another-secret")
    assert names(Search='"note=two words"') == "a10"
    described = page("DescribeJob", Name="a10")
    assert described["Tags"] == {
        "note": "two words",
        "copy": "of <hidden>",
        "hub_token": "<hidden>",
    }
    assert described["Parameters"] == {"lr": "0.1", "db_password": "<hidden>"}
    told = json.dumps([page("ListJobs"), described, page("DescribeJob", Name="a9")])
    assert secret not in told and "another-secret" not in told and names(Search="hunter") == ""
    spotter("rm", "a9")
    run("a9", 1, script, "--lr", "7")
    assert names(Search="lr=7") == "a9" and names(Search="lr=0.15") == ""


@pytest.mark.full
def test_files_and_saves_come_from_the_store_that_the_job_used(spotter):
    script = spotter.script(
        "echo $1 > $SM_MODEL_DIR/weights; echo 1 > /opt/ml/checkpoints/1.ckpt", "run.sh"
    )

    def run(name, bucket, env):
        places = ["--output", f"s3://{bucket}/out", "--checkpoints", f"s3://{bucket}/{name}"]
        spotter("run", "--name", name, *places, script, name, env=env)

    def check(page, name):
        assert "model.tar.gz" in [file["Key"] for file in page("ListFiles", Name=name)["Files"]]
        model = page.download(name, "output/model.tar.gz").body
        assert untar(io.BytesIO(model)) == {"weights": f"{name}\n".encode()}
        assert [save["State"] for save in page("ListSaves", Name=name)["Saves"]] == ["whole"]

    with Minio(spotter.folder / "minio") as store:
        bucket = store.bucket()
        keys = {name: value for name, value in store.env.items() if "_KEY" in name}
        profile = f"""
            [profile lab]
            endpoint_url = {store.endpoint}
            aws_access_key_id = {keys["AWS_ACCESS_KEY_ID"]}
            aws_secret_access_key = {SECRET_KEY}
        """
        write(spotter.folder / "aws.ini", profile)
        run("by-profile", bucket, {"AWS_CONFIG_FILE": "../aws.ini", "AWS_PROFILE": "lab"})
        run("by-keys", bucket, store.env)
        files = [path for path in spotter.home.rglob("*") if path.is_file()]
        assert not any(SECRET_KEY.encode() in path.read_bytes() for path in files)

        server = Serving(spotter, env=keys | {"AWS_SECRET_ACCESS_KEY": "of-another-store"})
        page = Page(server)
        run("embedded", "spotter", server.env)
        check(page, "by-profile")
        check(page, "embedded")
        refusal = f"(127.0.0.1:{store.port}) does not let the server in"
        assert refusal in page("ListFiles", Name="by-keys")["Trouble"]
        assert refusal in page("ListSaves", Name="by-keys")["Trouble"]
        assert refusal in page("LinkFile", Name="by-keys", File="output/model.tar.gz")["Trouble"]
        server.stop()

        server = Serving(spotter, "--s3-endpoint", f"http://127.0.0.1:{free_port()}", env=keys)
        page = Page(server)
        for name in ["by-profile", "by-keys", "embedded"]:
            check(page, name)
    assert (
        f"(127.0.0.1:{store.port}) cannot be reached"
        in page("ListFiles", Name="by-keys")["Trouble"]
    )
    assert page.download("by-keys", "log").status == 200
    server.stop()


def test_a_ticket_gives_one_file_whole(server):
    script = """
        head -c 9000000 /dev/urandom > $SM_MODEL_DIR/weights
        echo '<script>' > $SM_OUTPUT_DATA_DIR/a.html
    """
    page = Page(server)
    server.submit("job", script)
    server.wait("job")
    model = server.spotter.home / "store/spotter/jobs/job/output/model.tar.gz"
    files = {file["Key"]: file["Bytes"] for file in page("ListFiles", Name="job")["Files"]}
    assert set(files) == {"model.tar.gz", "output.tar.gz"}
    assert files["model.tar.gz"] == model.stat().st_size
    assert page.download("job", "output/model.tar.gz").body == model.read_bytes()
    output = page.download("job", "output/output.tar.gz")
    assert list(untar(io.BytesIO(output.body))) == ["a.html"]
    assert output.headers["Content-Disposition"].startswith("attachment;")
    for file in ["output/../../../code/job.tar.gz", "output//etc/passwd", "output/", "other", ""]:
        assert page.download("job", file).status == 404

    write(model.parent / ".spotter/record", "")
    assert page.download("job", "output/.spotter/record").status == 404
    for number in range(198):
        write(model.parent / f"more/{number}", "")
    assert "Note" not in page("ListFiles", Name="job")
    write(model.parent / "one-too-many", "")
    assert page("ListFiles", Name="job")["Note"].endswith("only 200 of the files are listed")

    url = page("LinkFile", Name="job", File="log")["Url"]
    assert page.key not in url and page.send(url).status == 200
    for forged in [url.replace("log", "metrics"), url.replace("download/", "download/9"), url[:-1]]:
        assert page.send(forged).status == 403


def test_a_long_series_is_thinned_evenly_and_keeps_its_faults(server):
    script = "seq 20000 | sed 's/^777$/-5/; s/^12345$/nan/; s/^/loss /'"
    spotter, page = server.spotter, Page(server)
    metric = ["--metric", r'a,"b"=loss (\S+)']
    spotter("run", "--name", "job", *metric, spotter.script(script, "run.sh"))
    chart = 'regex:a,"b"'
    known = page("ReadCharts", Name="job")
    assert chart in known["Ids"] and chart not in known["Singles"]
    (line,) = page("ReadCharts", Name="job", Ids=[chart])["Charts"][chart]["Lines"]
    values = [value for _, _, value, _ in line["Dots"]]
    assert len(values) < 2500 and {1, -5, "NaN", 20000} <= set(values)
    steady = [value for value in values if value not in [-5, "NaN"]]
    assert max(b - a for a, b in itertools.pairwise(steady)) < 200
    assert sum(value > 19000 for value in steady) < 130

    rows = csv.DictReader(io.StringIO(page.download("job", "metrics").body.decode()))
    stored = [row["Value"] for row in rows if row["Metric"] == 'a,"b"']
    assert len(stored) == 20000 and stored[12343:12346] == ["12344", "NaN", "12346"]


def test_a_job_whose_metrics_are_slow_to_read_holds_up_no_other_chart(server):
    spotter, page = server.spotter, Page(server)
    script = spotter.script("echo loss 1", "run.sh")
    spotter("run", "--name", "slow", "--metric", r"loss=loss (\S+)", script)
    (path,) = spotter.home.rglob("*.metrics")
    spotter("run", "--name", "quick", "--metric", r"gain=loss (\S+)", script)
    with ThreadPoolExecutor() as pool, open(path, "rb+") as file:
        # The server's open waits for as long as this lease is held.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        slow = pool.submit(page, "ReadCharts", Name="slow")
        wait_until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the open")
        assert "regex:gain" in page("ReadCharts", Name="quick")["Ids"]
        assert fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_RDLCK and not slow.done()
    assert slow.result()["Singles"]["regex:loss"] == 1
