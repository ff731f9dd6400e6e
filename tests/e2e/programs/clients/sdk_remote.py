"""What a user of either SDK would run to call a function as a job: `sdk_remote.py 2|3`."""

import os
import sys
import time
from types import SimpleNamespace

if sys.argv[1] == "2":
    import sagemaker.session
    from sagemaker.remote_function import remote

    # This version asks only every 30 s whether the job has ended, so its clock is made faster.
    sagemaker.session.time = SimpleNamespace(
        time=lambda: time.time() * 20, sleep=lambda seconds: time.sleep(seconds / 20)
    )
else:
    from sagemaker.core.remote_function import remote


@remote(instance_type="ml.m5.large", job_name_prefix=f"remote{sys.argv[1]}")
def describe_job(number):
    return number * 2, os.environ["MIRROR_URL"], "spotter-sdk-hook" in str(os.environ)


print("returned", *describe_job(21))
