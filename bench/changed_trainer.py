"""Trains a model that is built from a config, for changed_saves.py. Runs in PyTorch's environment.

For each line on stdin, which names a folder, it takes a step, saves there, and prints a line.
"""

import sys

import torch
import transformers
from torch import nn

RANK = 8


class LoraLinear(nn.Module):  # type: ignore[misc]
    """The layout of PEFT's: each adapter follows the layer that it adapts."""

    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base_layer = base
        self.lora_A = nn.Linear(base.in_features, RANK, bias=False, dtype=base.weight.dtype)
        self.lora_B = nn.Linear(RANK, base.out_features, bias=False, dtype=base.weight.dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base_layer(x) + self.lora_B(self.lora_A(x))


def lora() -> nn.Module:
    """Half a billion parameters in bf16, with adapters on each layer's queries and values."""
    config = transformers.Qwen2Config(
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.q_proj = LoraLinear(layer.self_attn.q_proj)
        layer.self_attn.v_proj = LoraLinear(layer.self_attn.v_proj)
    return model


def full() -> nn.Module:
    return transformers.BertForSequenceClassification(transformers.BertConfig())


def frozen() -> nn.Module:
    """BERT-base, of which only the top block and the head are trained."""
    model = full()
    model.bert.embeddings.requires_grad_(False)
    model.bert.encoder.layer[:-1].requires_grad_(False)
    return model


def main(kind: str, form: str) -> None:
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    model = {"lora": lora, "frozen": frozen, "full": full}[kind]()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    losses: list[float] = []
    for line in sys.stdin:
        tokens = torch.randint(model.config.vocab_size, (1, 8))
        loss = model(tokens, labels=tokens if kind == "lora" else tokens[:, 0] % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses += [loss.item()] * 100  # an epoch's history, so the pickle grows and shifts the rest
        if form == "safetensors":
            model.save_pretrained(line.strip())
        else:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"losses": losses}, f"{line.strip()}/last.pt")
        print("saved", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
