"""How large a network is."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from advyolo.networks.building import Network, input_channels


def size_of_network(network: Network, imgsz: int) -> dict[str, Any]:
    """Count a network's parameters, its megabytes in float32, and its GFLOPs on one square image.

    Only convolutions and matrix products are counted, and a multiply-add counts as two.
    """
    image = next(network.parameters()).new_zeros(1, input_channels(network), imgsz, imgsz)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network.eval()(image)
    parameters = sum(weight.numel() for weight in network.parameters())
    return {"parameters": parameters, "gflops": counter.get_total_flops() / 1e9, "megabytes": 4 * parameters / 1e6}
