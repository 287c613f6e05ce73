"""ResNet-18 in fp32, converted, against PyTorch."""

import copy

import timm
import torch
from timing import compare, report, use_one_thread

import quantjit as qj

MODEL = "resnet18.a1_in1k"
TOLERANCE = 1e-4


def main() -> None:
    use_one_thread()
    torch.manual_seed(0)
    model = timm.create_model(MODEL, pretrained=True).eval()
    ours = qj.torch.convert(model, precision={"*": "float32"})
    # Smooth noise excites the filters more like a photograph than white noise does.
    images = torch.nn.functional.interpolate(torch.randn(4, 3, 28, 28), size=224, mode="bicubic")
    cases = {}
    for name, layout in (("NCHW", torch.contiguous_format), ("NHWC", torch.channels_last)):
        x = images.contiguous(memory_format=layout)
        theirs = copy.deepcopy(model).to(memory_format=layout)
        difference = float((ours(x) - theirs(x)).abs().max())
        speed = compare(ours, {"PyTorch": theirs}, x.clone)
        cases[f"{MODEL} {name}"] = speed | {"difference": difference}
    report("resnet", "ResNet", cases)
    if any(not case["difference"] <= TOLERANCE for case in cases.values()):
        raise SystemExit(f"the logits differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
