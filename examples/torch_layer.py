"""Trains a network whose first layer is a loomc kernel, and the same network in plain PyTorch."""

import copy
import math

from common import check, command_line, need, run

import loomc
from loomc import Array, f32


@loomc.jit(workgroup=(16, 16))
def radial(x: Array[f32, 2], centres: Array[f32, 2], widths: Array[f32], y: Array[f32, 2]):
    """A Gaussian of the distance from each point to each centre."""
    centre, point = loomc.global_id().x, loomc.global_id().y
    squares = 0.0
    for axis in range(x.shape[1]):
        squares += (x[point, axis] - centres[centre, axis]) ** 2
    y[point, centre] = math.exp(-squares / widths[centre] ** 2)


def radial_in_torch(x, centres, widths):
    return (-((x[:, None] - centres) ** 2).sum(-1) / widths**2).exp()


def main() -> None:
    small = command_line(__doc__, small="train briefly, on few points").parse_args().small
    need("torch")
    import torch

    radial_op = loomc.torch_op(
        radial,
        outputs={"y": lambda x, centres, widths: x.new_empty(len(x), len(centres))},
        threads=lambda x, centres, widths: (len(centres), len(x)),
    )
    (points, epochs), place = (128, 30) if small else (4096, 300), "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    x = torch.rand(points, 2).to(place) * 4 - 2
    wanted = torch.sin(x[:, 0]) * torch.cos(x[:, 1])
    first = [torch.randn(24, 2).to(place), torch.ones(24).to(place), torch.zeros(24).to(place)]

    def train(layer) -> list[float]:
        centres, widths, weights = parameters = [each.requires_grad_() for each in copy.deepcopy(first)]
        optimizer, losses = torch.optim.SGD(parameters, lr=0.1, momentum=0.9), []
        for _ in range(epochs):
            optimizer.zero_grad()
            loss = torch.mean((layer(x, centres, widths) @ weights - wanted) ** 2)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    ours, theirs = train(radial_op), train(radial_in_torch)
    check(f"the loss fell from {ours[0]:.3f} to", ours[-1], ours[0] / 5)
    check(
        "the largest difference from PyTorch's losses", max(abs(a - b) for a, b in zip(ours, theirs, strict=True)), 1e-4
    )


if __name__ == "__main__":
    run(main)
