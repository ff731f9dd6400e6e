"""Trains under smdebug's hook. The first attempt fails once its checkpoint is stored."""

import os
import time
from pathlib import Path

import smdebug.pytorch as smd
import torch

checkpoint = Path("/opt/ml/checkpoints/model.pt")
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
criterion = torch.nn.MSELoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
inputs = torch.randn(64, 4)
targets = inputs.sum(1, keepdim=True)
resumed = checkpoint.exists()
if resumed:
    model.load_state_dict(torch.load(checkpoint))

hook = smd.Hook.create_from_json_file()
hook.register_module(model)
hook.register_loss(criterion)
hook.set_mode(smd.modes.TRAIN)
print("first step", hook.step + 1)
for step in range(20):
    optimizer.zero_grad()
    criterion(model(inputs), targets).backward()
    optimizer.step()
    if step == 18 and not resumed:
        torch.save(model.state_dict(), checkpoint)
while not os.path.exists(os.environ["GO"]):
    time.sleep(0.1)
hook.close()
if not resumed:
    raise SystemExit(1)
