import common
import torch

matrix = torch.randn(2048, 2048, device=common.DEVICE)
print("working")
while True:
    (matrix @ matrix).sum().item()
