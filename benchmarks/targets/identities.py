"""A torch model whose work is proportional to its depth, for the GPU's benchmark and tests."""

import torch


def identities(layers: int, channels: int) -> tuple[torch.nn.Module, torch.Tensor]:
    convolutions = [torch.nn.Conv2d(channels, channels, 3, 1, 1, bias=False) for _ in range(layers)]
    for layer in convolutions:
        torch.nn.init.dirac_(layer.weight)  # the output is the same however many there are
    images = torch.rand(2, channels, 128, 128, generator=torch.manual_seed(0))
    return torch.nn.Sequential(*convolutions), images
