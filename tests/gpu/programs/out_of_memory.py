import common
import torch

torch.empty(2**48, dtype=torch.uint8, device=common.DEVICE)
