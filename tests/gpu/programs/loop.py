import common
import torch

torch.manual_seed(0)
model = torch.nn.Linear(32, 32).to(common.DEVICE)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
data = torch.randn(common.STEPS, 16, 32).to(common.DEVICE)
save, began = common.SAVES / "last.pt", 0
if save.exists():
    weights, moments, began = torch.load(save)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
for step in range(began + 1, common.STEPS + 1):
    optimizer.zero_grad()
    model(data[step - 1]).square().mean().backward()
    optimizer.step()
    if step == common.SAVE_STEP:
        torch.save([model.state_dict(), optimizer.state_dict(), step], save)
    common.pause_after_the_save(step)
common.write_result(model, began)
