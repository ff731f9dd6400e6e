"""Trainer saves beside the code, and takes up --lr after two saves at a gentle rate."""

import argparse
import json
import os

import history
import tiny_bert
import transformers
from transformers.trainer_utils import get_last_checkpoint

OUTPUT_DIR = "trainer_output"
GENTLE_STEPS = 4


def is_finite(model):
    return all(weights.isfinite().all() for weights in model.parameters())


class Watcher(transformers.TrainerCallback):
    newest = 0

    def on_train_begin(self, args, state, control, **_):
        self.resumed = state.global_step

    def on_step_begin(self, args, state, control, optimizer, **_):
        # Trainer's own learning_rate would not do: on resuming, the saved rate replaces it.
        for group in optimizer.param_groups:
            group["lr"] = 0.001 if state.global_step < GENTLE_STEPS else options.lr

    def on_save(self, args, state, control, model, **_):
        if not self.resumed:
            expected = "whole" if is_finite(model) else "nan"
            self.newest = history.await_newest(expected, self.newest, is_training=True)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
options = parser.parse_args()
watcher = Watcher()
trainer = tiny_bert.trainer(OUTPUT_DIR, watcher, max_steps=14, save_steps=2, save_total_limit=2)
found = sorted(os.listdir(OUTPUT_DIR))
trainer.train(resume_from_checkpoint=get_last_checkpoint(OUTPUT_DIR))
print(json.dumps({"found": found, "resumed": watcher.resumed, "finite": is_finite(trainer.model)}))
