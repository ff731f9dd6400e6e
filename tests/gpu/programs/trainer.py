import common
import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint


class Watcher(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        self.began = state.global_step

    def on_step_end(self, args, state, control, **_):
        common.pause_after_the_save(state.global_step)


transformers.set_seed(0)
config = transformers.BertConfig(
    vocab_size=64, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
model = transformers.BertForSequenceClassification(config)
data = [{"input_ids": torch.randint(64, (8,)), "labels": n % 2} for n in range(64)]
args = transformers.TrainingArguments(
    str(common.SAVES),
    max_steps=common.STEPS,
    save_steps=common.SAVE_STEP,
    learning_rate=0.01,
    use_cpu=common.DEVICE == "cpu",
    report_to=[],
    disable_tqdm=True,
)
watcher = Watcher()
trainer = transformers.Trainer(model, args, train_dataset=data, callbacks=[watcher])
trainer.train(resume_from_checkpoint=get_last_checkpoint(common.SAVES))
common.write_result(model, watcher.began)
