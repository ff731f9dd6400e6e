import time

import crash
import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint


class Watcher(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        self.resumed = state.global_step

    def on_step_end(self, args, state, control, optimizer, **_):
        if not crash.DOOMED or state.global_step != crash.FATAL_SAVE:
            return
        crash.await_upload()

        def cut(_):
            time.sleep(crash.LONGER_THAN_QUIET_S)
            crash.die_at_byte(20_000)

        # The model is saved by then. Without optimizer.pt, Trainer would silently reset Adam.
        optimizer.optimizer.register_state_dict_pre_hook(cut)


def train(folder):
    transformers.set_seed(0)
    config = transformers.BertConfig(
        vocab_size=64,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    model = transformers.BertForSequenceClassification(config)
    data = [{"input_ids": torch.randint(64, (8,)), "labels": n % 2} for n in range(64)]
    args = transformers.TrainingArguments(
        str(folder),
        max_steps=crash.SAVES,
        save_steps=1,
        save_total_limit=1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    watcher = Watcher()
    trainer = transformers.Trainer(model, args, train_dataset=data, callbacks=[watcher])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    return watcher.resumed, [weights.tolist() for weights in model.parameters()]


crash.main(train)
