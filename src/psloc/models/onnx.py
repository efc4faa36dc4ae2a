"""A network as an ONNX graph, with the preparation of its inputs inside."""

import logging
import warnings

import torch
from torch import Tensor, nn

from psloc.core.errors import require_extra
from psloc.models.card import Model
from psloc.models.network import Network, Padded, network_of


class _Graph(nn.Module):
    """Takes only the inputs that the network reads, and fills the rest as for a file without them."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *given: Tensor) -> dict[str, Tensor]:
        named = dict(zip(self.network.onnx_inputs, given, strict=True))
        lists, events = torch.zeros_like(named["energy_kev"]), torch.zeros_like(named["energy_kev"][:, 0])
        threshold = events + self.network.card.detector.readout.threshold_kev
        timed = events + float("time_ns" in named)
        filled = Padded(named["crystal"], lists, lists, lists, events, threshold, timed, lists, lists)
        return self.network(filled._replace(**named))


def onnx_bytes(model: Model) -> bytes:
    network = network_of(model)
    require_extra("onnx", "onnx", "onnxscript")
    graph, names = _Graph(network.cpu()).eval(), network.onnx_inputs
    samples = {"crystal": torch.zeros(3, 20, dtype=torch.int64), "trigger_kev": torch.ones(3)}
    given = tuple(samples.get(name, torch.ones(3, 20)) for name in names)
    events, hits = torch.export.Dim("events"), torch.export.Dim("hits")
    shapes = (tuple({0: events, 1: hits} if values.ndim == 2 else {0: events} for values in given),)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    inputs = [f"hit_{name}" if name.endswith("_mm") else name for name in names]
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph, given, input_names=inputs, output_names=list(graph(*given)), dynamic_shapes=shapes, verbose=False
        )
    assert program
    proto = program.model_proto
    # The exporter notes each node's place in the source, with this machine's paths.
    for node in proto.graph.node:
        del node.metadata_props[:]
    card = {"psloc": model.card.model_dump_json(exclude={"training"})}
    for key, value in (card | model.card.task.onnx_metadata(model.arrays)).items():
        proto.metadata_props.add(key=key, value=value)
    return proto.SerializeToString()
