import signal

import common
import torch


def wait_for_device():
    if common.DEVICE == "cuda":
        torch.cuda._sleep(2**62)  # clock cycles
        torch.cuda.synchronize()
    else:
        signal.pause()


torch.ones(1, device=common.DEVICE)
print("spinning")
wait_for_device()
