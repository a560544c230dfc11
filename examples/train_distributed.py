"""Train a small GPT with FSDP2, and save it as one file.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_distributed.py gpt.safetensors
"""

import os
import sys

import torch
from torch import distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn import functional as F

from hndl.torch import materialize, network, save

SOURCE = """
embedding(16, 32, name="embed", init={"weight": normal(std=0.1)})
pos_embed(12)
for _ in range(2):
    transformer_block(4, causal=True, name="block")
layer_norm()
linear(16, bias=False, tie={"weight": "embed.weight"})
"""


def train(path: str, device: torch.device) -> None:
    model = network(SOURCE, ("B", "T"), input_dtype="int64", device="meta", recompute=True)
    for block in ("block0", "block1"):
        fully_shard(model[block])
    fully_shard(model)  # takes the rest, with both ends of the tie
    materialize(model, device, initialization_seed=0)

    optimizer = torch.optim.AdamW(model.param_groups(weight_decay=0.1), lr=0.01)
    data = torch.Generator().manual_seed(dist.get_rank())
    for step in range(21):
        ids = ((torch.randint(16, (8, 1), generator=data) + 3 * torch.arange(13)) % 16).to(device)  # count in threes
        loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    save(model, path)  # every rank calls it, and rank 0 writes


if __name__ == "__main__":
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(sys.argv[1] if len(sys.argv) > 1 else "gpt.safetensors", device)
    dist.destroy_process_group()
