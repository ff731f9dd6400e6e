import crash
import tiny_bert
import transformers
from transformers.trainer_utils import get_last_checkpoint


class Watcher(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        self.resumed = state.global_step

    def on_step_end(self, args, state, control, optimizer, **_):
        if not crash.approach(state.global_step):
            return

        def cut(_):
            crash.await_half()
            crash.die_at_byte(20_000)

        # The model is saved by then. Without optimizer.pt, Trainer would silently reset Adam.
        optimizer.optimizer.register_state_dict_pre_hook(cut)


def train(folder):
    watcher = Watcher()
    trainer = tiny_bert.trainer(folder, watcher, max_steps=crash.SAVES, save_total_limit=1)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    return watcher.resumed, [weights.tolist() for weights in trainer.model.parameters()]


crash.main(train)
