import crash
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict


def first_tensor_end(folder):
    """A shard is torch.save's zips in a row, so cut here it looks like a whole file."""
    places = dcp.FileSystemReader(folder).read_metadata().storage_data.values()
    return min(place.offset for place in places if place.offset > 0)


def train(root):
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.randn(8, 64)

    def state(step):
        weights, moments = get_state_dict(model, optimizer)
        return {"weights": weights, "moments": moments, "step": step}

    loaded = state(0)
    if saves := sorted(root.iterdir()):
        dcp.load(loaded, checkpoint_id=saves[-1])
        set_state_dict(
            model, optimizer, model_state_dict=loaded["weights"], optim_state_dict=loaded["moments"]
        )
    for step in range(loaded["step"] + 1, crash.SAVES + 1):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
        if crash.approach(step):
            crash.die_at_byte(first_tensor_end(max(root.iterdir())))
        name = "state" if crash.VARIANT == "reused" else f"step-{step}"
        dcp.save(state(step), checkpoint_id=root / name)
    return loaded["step"], model.weight.tolist()


crash.main(train)
