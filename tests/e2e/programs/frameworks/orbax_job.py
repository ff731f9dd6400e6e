import crash
import numpy
import orbax.checkpoint as ocp


def train(root):
    random = numpy.random.default_rng(0)
    batch = random.normal(size=(8, 64))
    state = {"weights": random.normal(size=(64, 64)), "momentum": numpy.zeros((64, 64))}
    with ocp.CheckpointManager(root, options=ocp.CheckpointManagerOptions(max_to_keep=2)) as saver:
        resumed = saver.latest_step() or 0
        if resumed:
            state = saver.restore(resumed, args=ocp.args.StandardRestore(state))
        for step in range(resumed + 1, crash.SAVES + 1):
            momentum = 0.9 * state["momentum"] + batch.T @ (batch @ state["weights"] - batch)
            state = {"weights": state["weights"] - 0.001 * momentum, "momentum": momentum}
            if crash.approach(step):
                crash.die_at_byte(20_000)
            # This returns at once, and threads write the files.
            saver.save(step, args=ocp.args.StandardSave(state))
    return resumed, state["weights"].tolist()


crash.main(train)
