import accelerate
import crash
import torch


class Progress:
    step = 0

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]


def cut(_):
    """Between two files, so that each one in the folder is sound, and only the set is not."""
    crash.await_half()
    crash.die()


def train(root):
    accelerate.utils.set_seed(0)
    accelerator = accelerate.Accelerator(cpu=True)
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(64, 64))
    adam = torch.optim.Adam(model.parameters())
    model, optimizer = accelerator.prepare(model, adam)
    progress = Progress()
    accelerator.register_for_checkpointing(progress)
    batch = torch.randn(8, 64)
    if saves := sorted(root.iterdir()):
        accelerator.load_state(saves[-1])
    resumed = progress.step
    while progress.step < crash.SAVES:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(batch), batch))
        optimizer.step()
        progress.step += 1
        if crash.approach(progress.step):
            adam.register_state_dict_pre_hook(cut)
        name = "state" if crash.VARIANT == "reused" else f"step_{progress.step}"
        accelerator.save_state(root / name)
    return resumed, [weights.tolist() for weights in model.parameters()]


crash.main(train)
