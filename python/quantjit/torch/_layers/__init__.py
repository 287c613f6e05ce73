"""The converted modules, which stand in for those of PyTorch and TorchRec."""
