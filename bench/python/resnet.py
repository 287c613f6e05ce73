"""ResNet-18 in fp32, converted, against PyTorch with its batch norms folded, in its best layout."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
from timing import compare, report, use_one_thread_and_small_pages
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

import quantjit as qj

MODEL = "resnet18.a1_in1k"
TOLERANCE = 1e-4
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
Classifier = Callable[[Tensor], Tensor]


def run_in(layout: torch.memory_format, model: nn.Module, images: Tensor) -> Tensor:
    return model(images.contiguous(memory_format=layout))


def folded_peers(model: nn.Module, images: Tensor) -> dict[str, Classifier]:
    folded: Any = fuse(model)
    if any(isinstance(module, nn.BatchNorm2d) for module in folded.modules()):
        raise SystemExit("PyTorch did not fold every batch norm")
    peers: dict[str, Classifier] = {
        f"PyTorch, {name}": partial(run_in, layout, copy.deepcopy(folded).to(memory_format=layout))
        for name, layout in LAYOUTS.items()
    }
    # This keeps the weights and the images between layers in oneDNN's own blocked layout.
    blocked = torch.jit.optimize_for_inference(torch.jit.trace(folded, images))
    return peers | {"PyTorch, oneDNN's layout": blocked}


def main() -> None:
    use_one_thread_and_small_pages()
    torch.manual_seed(0)
    model = timm.create_model(MODEL, pretrained=True).eval()
    # Each block's bnN follows its convN. Those of the shortcuts are in Sequentials.
    norms = (name for name, _ in model.named_modules() if name[:-1].endswith("bn"))
    ours = qj.torch.convert(model, fold_batch_norms=[(n.replace("bn", "conv"), n) for n in norms])
    # Smooth noise excites the filters more like a photograph than white noise does.
    images = torch.nn.functional.interpolate(torch.randn(4, 3, 28, 28), size=224, mode="bicubic")
    peers = folded_peers(model, images)
    exact = model(images)
    cases = {}
    for name, layout in LAYOUTS.items():
        x = images.contiguous(memory_format=layout)
        runs: list[Classifier] = [ours, *peers.values()]
        own, *theirs = (float((run(x) - exact).abs().max()) for run in runs)
        if not all(difference <= TOLERANCE for difference in (own, *theirs)):
            raise SystemExit(f"the logits differ by more than {TOLERANCE}")
        errors = dict(zip(peers, theirs, strict=True))
        cases[f"{MODEL} {name}"] = compare(ours, peers, x.clone).counters(errors, own)
    report("resnet", "ResNet", cases)


if __name__ == "__main__":
    main()
