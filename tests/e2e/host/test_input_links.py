"""Symbolic links in an input lead where they do outside the job."""

import subprocess

import pytest
from harness import write

READ = "find -L . -type f | sort | xargs grep -H ."
LOOK = f"""
    cd $SM_CHANNEL_TRAINING
    {READ}
    for name in new plain blob whole/deep; do
        if (: >> $name) 2>/dev/null; then echo "wrote to $name" >&2; fi
    done
    find . -type f >&2
"""


def lay_out(root, extra=0):
    """Returns the input, and what its files hold as seen from outside."""
    data = root / "repo/snapshots/1"
    for name in ["blobs/1", "blobs/2", "other/o", "clean/c", "snapshots/1/plain"]:
        write(root / "repo" / name, name)
    write(data / "whole/deep", "deep")
    links = {
        data / "blob": "../../blobs/1",
        data / "sub/chain": "../../../hop",
        data / "sub/inside": "../plain",
        data / "absolute": root / "repo/blobs/2",
        data / "folder": "../../other",
        data / "clean": "../../clean",
        data / "dangling": "../../absent",
        root / "repo/hop": "blobs/2",
        root / "repo/other/further": "../blobs/1",
    }
    for n in range(extra):
        write(data / f"many/{n}/own", str(n))
        links[data / f"link-{n}"] = f"../../cache/{n}/x"
        write(root / f"repo/cache/{n}/x", str(n))
        write(data / f"own-{n}", str(n))
    for link, text in links.items():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(text)
    return data, subprocess.check_output(READ, shell=True, cwd=data, text=True, env={"LC_ALL": "C"})


@pytest.mark.parametrize("extra", [0, 100])
def test_on_the_host(unprivileged, extra):
    data, expected = lay_out(unprivileged.folder, extra)
    for path in data.parents[1].rglob("*"):
        if path.exists():
            path.chmod(0o777)
    result = unprivileged("run", "-i", data, unprivileged.script(LOOK, "run.sh"))
    assert result.stdout == expected and "wrote to" not in result.stderr
    assert extra or "./whole/deep" in result.stderr
    assert not list(unprivileged.home.rglob("linked-inputs")) and (data / "blob").read_text()


def test_without_namespaces(confined):
    data, expected = lay_out(confined.folder)
    script = confined.script(f"cd $SM_CHANNEL_TRAINING; {READ}", "run.sh")
    assert confined("run", "-i", data, script).stdout == expected


@pytest.mark.full
@pytest.mark.parametrize("extra", [0, 100])
def test_in_an_image(box, extra):
    data, expected = lay_out(box.folder, extra)
    script = box.spotter.script(LOOK, "run.sh")
    result = box.spotter("run", "--image", box.image(), "-i", data, script)
    assert result.stdout == expected and "wrote to" not in result.stderr


def test_links_that_lead_in_a_circle_and_a_copied_channel(spotter):
    data, _ = lay_out(spotter.folder)
    (data / "up").symlink_to("..")
    (spotter.folder / "repo/other/back").symlink_to("../snapshots/1")
    script = "cd /opt/ml/input/data; cat a/up/1/plain a/folder/back/plain code/sub/chain"
    result = spotter("run", "-i", f"a={data}", "-i", f"code={data}", spotter.script(script, "a.sh"))
    assert result.stdout == "snapshots/1/plain" * 2 + "blobs/2"


def test_in_a_bucket_of_the_embedded_store_but_never_out_of_it(spotter):
    data, expected = lay_out(spotter.folder)
    (data / "secret").symlink_to(write(spotter.folder / "secret", "secret"))
    (spotter.folder / "store").mkdir()
    (spotter.folder / "store/repo").symlink_to(spotter.folder / "repo")
    spotter.env["SPOTTER_EMBEDDED_STORE"] = str(spotter.folder / "store")
    spotter.script(f"cd $SM_CHANNEL_TRAINING; {READ}", "run.sh")
    result = spotter("run", "-i", "s3://repo/snapshots/1/", "run.sh")
    assert result.stdout == expected and "links that lead out of s3://repo" in result.stderr
    only_a_link = spotter("run", "-i", "s3://repo/snapshots/1/folder/fur", "run.sh")
    assert only_a_link.stdout == "./further:blobs/1\n"
