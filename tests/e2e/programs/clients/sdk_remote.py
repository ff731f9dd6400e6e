"""What a user of either SDK would run to call a function as a job: `sdk_remote.py 2|3 DIVISOR`."""

import os
import sys
import time
from types import SimpleNamespace

version, divisor = sys.argv[1:]
if version == "2":
    from sagemaker import session as waiting
    from sagemaker.remote_function import remote
else:
    from sagemaker.core.remote_function import job as waiting
    from sagemaker.core.remote_function import remote

# The SDKs ask only every 30 s whether the job has ended, so their clock is made faster.
waiting.time = SimpleNamespace(
    time=lambda: time.time() * 20, sleep=lambda seconds: time.sleep(seconds / 20)
)


@remote(instance_type="ml.m5.large")
def divide(number):
    print("called; hook in the job:", "spotter-sdk-hook" in str(os.environ))
    return number / int(divisor)


try:
    print("returned", divide(42))
except ZeroDivisionError as error:
    print("raised", error)
