import os

import pytest
from engines import box  # noqa: F401
from harness import Spotter
from kube import kube  # noqa: F401
from pairs import pair  # noqa: F401
from prefixes import folder_prefix, prefix  # noqa: F401
from projects import user  # noqa: F401
from serving import server  # noqa: F401
from slurm import slurm  # noqa: F401
from stores import minio, seaweedfs  # noqa: F401
from users import confined, unprivileged  # noqa: F401

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def spotter(tmp_path):
    driver = Spotter(tmp_path)
    yield driver
    driver.close()


def pytest_collection_modifyitems(items):
    """The stores' tests mostly wait. Last in line they would leave the cores idle."""
    items.sort(key=lambda item: item.path.parent.name != "store")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skipped test is a failure: {report.longrepr}"
    return report
