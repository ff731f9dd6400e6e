"""Trains a tiny BERT with Hugging Face's Trainer. It makes up its data, and downloads nothing."""

import argparse
import os

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=20)
steps = parser.parse_args().steps

torch.manual_seed(0)
config = BertConfig(
    vocab_size=8, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
)
data = [{"input_ids": torch.full((4,), n % 8), "labels": n % 2} for n in range(64)]

folder = os.environ.get("SPOTTER_CHECKPOINT_DIR", "checkpoints")
os.makedirs(folder, exist_ok=True)
settings = TrainingArguments(
    output_dir=folder,
    max_steps=steps,
    learning_rate=0.01,
    save_steps=10,
    save_total_limit=1,
    logging_steps=10,
    disable_tqdm=True,
    report_to=[],
)
trainer = Trainer(BertForSequenceClassification(config), settings, train_dataset=data)
trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
trainer.save_model(os.environ.get("SM_MODEL_DIR", "model"))
