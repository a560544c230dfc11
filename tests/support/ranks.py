"""What each of two processes does for `test_distributed.py`, which judges the results that they leave in a folder."""

import copy
import gc
import runpy
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch
from torch import distributed as dist
from torch.distributed import checkpoint
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from hndl import HNDLError
from hndl.torch import load, materialize, network, save
from support.helpers import ROOT
from support.networks import ON_RANKS, RECOMPUTED, gradients, inputs, make, tensors_of


def whole(tensors):
    return {k: (t.full_tensor() if isinstance(t, DTensor) else t).detach().clone() for k, t in tensors.items()}


def half(name, seed=0):
    return [x.chunk(2)[dist.get_rank()] for x in inputs(name, seed=seed)]


def shard(model, **options):
    """Each node by itself, except the ends of the tie, which go with the root."""
    for node in model.plan.nodes:
        if list(model[node.id].parameters()) and not ("n_embed" in model.nodes and node.id in ("embed", "head")):
            fully_shard(model[node.id], **options)
    return fully_shard(model, **options)


def ddp(name, folder, recompute):
    model = make(name, folder / "trunk", initialization_seed=dist.get_rank(), recompute=recompute and RECOMPUTED[name])
    wrapped = DistributedDataParallel(model)
    first = whole(gradients(model, *half(name), call=wrapped))
    gradients(model, *half(name, 1), call=wrapped)  # this would fail if a parameter had had no gradient
    return {"gradients": first}


def fsdp(name, folder, recompute):
    model = make(name, folder / "trunk", device="meta", recompute=recompute and RECOMPUTED[name])
    materialize(shard(model), "cpu", initialization_seed=0)
    result = {"initial": whole(tensors_of(model)), "held": sum(p.to_local().numel() for p in model.parameters())}
    result["gradients"] = whole(gradients(model, *half(name)))
    torch.optim.SGD(model.param_groups(weight_decay=0.1), lr=0.1).step()
    save(model, folder / f"{name}-{recompute}.safetensors")
    return result | {"shown": repr(model)}


def unseeded(folder):
    torch.manual_seed(dist.get_rank())
    return whole(tensors_of(materialize(shard(make("cnn", device="meta")), "cpu")))


def mixed_precision(folder):
    model = network("conv(4, 3); gelu(); conv(2, 1, spectral_norm=True)", ("B", 3, "H", "W"), initialization_seed=0)
    expected = whole(gradients(copy.deepcopy(model), *inputs("cnn")))
    shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    return {"dtype": model(*half("cnn")).dtype, "pair": [whole(gradients(model, *half("cnn"))), expected]}


def saved_after_evaluating(folder):
    model = shard(make("gpt"), mp_policy=MixedPrecisionPolicy(torch.bfloat16), reshard_after_forward=False)
    with torch.no_grad():
        model(*half("gpt"))
    save(model, folder / "evaluated.safetensors")
    return tensors_of(load(folder / "evaluated.safetensors"))


def resumed(folder):
    return whole(tensors_of(shard(load(folder / "gpt-False.safetensors"))))


def distributed_checkpoint(folder):
    first, second = (materialize(shard(make("gpt", device="meta")), "cpu", initialization_seed=n) for n in (0, 1))
    checkpoint.save(first.state_dict(), checkpoint_id=folder / "shards")
    checkpoint.load(second.state_dict(), checkpoint_id=folder / "shards")
    return whole(tensors_of(second))


def failed_save(folder):
    try:
        save(shard(make("gpt")), folder / "absent" / "model")
    except HNDLError as error:
        return str(error)


def main(folder):
    sys.argv[1:] = [str(folder / "example.safetensors")]
    with mock.patch.object(dist, "destroy_process_group"):  # its group serves the other checks too
        runpy.run_path(str(ROOT / "examples" / "train_distributed.py"), run_name="__main__")
    jobs = {(f.__name__, name, again): (f, name, folder, again) for f in (ddp, fsdp) for name, again in ON_RANKS}
    others = unseeded, mixed_precision, saved_after_evaluating, resumed, distributed_checkpoint, failed_save
    jobs |= {f.__name__: (f, folder) for f in others}
    results = {}
    for key, (function, *arguments) in jobs.items():
        try:
            results[key] = function(*arguments)
        except Exception:
            results[key] = {"error": traceback.format_exc()}
    torch.save(results, folder / f"{dist.get_rank()}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    gc.disable()  # a short life, much of which would go on walking the libraries
    main(Path(sys.argv[1]))
