import os

import common
import torch
import torch.distributed as dist

dist.init_process_group("nccl" if common.DEVICE == "cuda" else "gloo")
total = torch.ones(1, device=common.DEVICE)
dist.all_reduce(total)
print("backend", dist.get_backend(), "on", os.environ["CUDA_VISIBLE_DEVICES"])
print("sum", total.item())
dist.destroy_process_group()
