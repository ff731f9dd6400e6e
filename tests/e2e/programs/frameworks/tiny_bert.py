import torch
import transformers


def trainer(folder, callback, save_steps=1, **options):
    """Each Trainer starts from the same weights and data."""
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
        str(folder), save_steps=save_steps, use_cpu=True, report_to=[], disable_tqdm=True, **options
    )
    return transformers.Trainer(model, args, train_dataset=data, callbacks=[callback])
