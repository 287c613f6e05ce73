"""Every operator on a GPU. It needs a PyTorch with CUDA, fbgemm-gpu, and 40 GB of the GPU's memory.

usage: gpu.py [GROUP...]
"""

import sys
from collections.abc import Callable
from itertools import chain

import gpu_fbgemm
import gpu_layers
import gpu_lookups
import gpu_searches
import torch
from gpu_timing import copy_bandwidth
from timing import report


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1000:.0f} GB/s")
    streams = gpu_layers.batch_norms, gpu_layers.local_filters, gpu_layers.interactions
    groups: dict[str, Callable[[], gpu_layers.Cases]] = {
        "create": gpu_layers.creations,
        "FBGEMM": gpu_fbgemm.against_fbgemm,
        "lookups": lambda: gpu_lookups.single_tables(bandwidth),
        "collection": lambda: iter([("DCNv2 batch=2048", gpu_lookups.dcn_tables())]),
        "top_k": gpu_searches.searches,
        "linear": gpu_layers.linear_layers,
        "conv2d": gpu_layers.convolutions,
        "streaming": lambda: chain.from_iterable(cases(bandwidth) for cases in streams),
    }
    for group in sys.argv[1:] or groups:
        report(f"gpu_{group}", f"GPU {group}", dict(groups[group]()), isa="cuda")


if __name__ == "__main__":
    main()
