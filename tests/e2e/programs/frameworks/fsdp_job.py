"""Trainer with FSDP2 and SHARDED_STATE_DICT, on two CPU ranks that talk through Gloo."""

import os
import socket
import sys

import crash
import tiny_bert
import torch
import transformers
from accelerate import DistributedType
from accelerate.state import AcceleratorState
from transformers.trainer_utils import get_last_checkpoint


def allow_fsdp_on_cpu():
    """PyTorch shards on CPUs too, but Accelerate takes up its FSDP plugin only on accelerators."""
    plain_init = AcceleratorState.__init__

    def init(self, *args, fsdp_plugin=None, **options):
        plain_init(self, *args, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin:
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin

    AcceleratorState.__init__ = init


def fork_ranks():
    """Does torchrun's work without importing everything three times. Returns the rank."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    rank = int(os.fork() == 0)
    os.environ.update(
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        GLOO_SOCKET_IFNAME="lo",
        WORLD_SIZE="2",
        LOCAL_WORLD_SIZE="2",
        RANK=str(rank),
        LOCAL_RANK=str(rank),
    )
    if rank:
        sys.stdout = open(os.devnull, "w")
    return rank


def cut(_):
    """The model's shards and their .metadata are there, and look like a save. Adam's are not."""
    crash.await_half()
    crash.die()


class Watcher(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        self.resumed = state.global_step

    def on_step_end(self, args, state, control, optimizer, **_):
        if RANK == 0 and crash.approach(state.global_step):
            optimizer.optimizer.register_state_dict_pre_hook(cut)
        torch.distributed.barrier()


def train(folder):
    folders = [folder]
    torch.distributed.broadcast_object_list(folders)
    watcher = Watcher()
    trainer = tiny_bert.trainer(
        folders[0],
        watcher,
        max_steps=crash.SAVES,
        fsdp=True,
        fsdp_config={"version": 2, "state_dict_type": "SHARDED_STATE_DICT"},
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folders[0]))
    return watcher.resumed, [shard.full_tensor().tolist() for shard in trainer.model.parameters()]


allow_fsdp_on_cpu()
RANK = fork_ranks()
torch.distributed.init_process_group("gloo")
crash.main(train)
torch.distributed.destroy_process_group()
if RANK == 0:
    os.wait()
