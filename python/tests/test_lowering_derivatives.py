"""A backward op must mean the derivative of its forward op, whatever PyTorch's own kernel does."""

import re

import pytest
import torch
from lowering_layers import layers
from lowering_tools import Recording, audit, calls, spoilt_copies, to_blob

LAYERS = layers(1)
# Several ops in a row give these gradients, so no one call's result is the derivative.
COMPOSITE = {
    "rms_norm",
    "affine_grid",
    "with logits",
    "binary_cross_entropy",
    "cross_entropy",
    "ctc_loss",
}
# These are given a rounded result, from which 1 - y keeps few bits.
COMPOSITE |= {"sigmoid", "tanh"}


def differences(function, inputs, which, upstream):
    """By the five-point stencil, in f64."""
    wide, step = [x.detach().double() for x in inputs], 2.0**-16
    line = wide[which].view(-1)
    slopes = torch.empty_like(line)
    for i, centre in enumerate(line.tolist()):
        around = []
        for offset in (-2, -1, 1, 2):
            line[i] = centre + offset * step
            around.append(function(*wide))
        line[i] = centre
        change = 8 * (around[2] - around[1]) - (around[3] - around[0])
        slopes[i] = (change * upstream).sum() / (12 * step)
    return slopes.view(wide[which].shape).float()


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """For each layer: findings on its calls, on those whose results are finite differences, and on
    the same when 1% off."""
    torch.manual_seed(0)
    recording, derived = Recording(repeats=99), []
    writer = recording.writer
    for recording.source, (function, *shapes) in LAYERS.items():
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        with recording:
            y = function(*inputs)
        first, upstream = len(writer.calls), torch.randn_like(y)
        with recording:
            grads = torch.autograd.grad(y, inputs, upstream)
        if recording.source in COMPOSITE:
            continue
        for which, grad in enumerate(grads):
            data = to_blob(grad).data
            holders = [
                (call, reference)
                for call in writer.calls[first:]
                for reference in calls.references(call["result"])
                if re.search("backward|col2im", call["op"])
                and writer.blobs[reference["tensor"]].data == data
            ]
            for call, reference in holders[:1]:
                slopes = differences(function, inputs, which, upstream)
                shape = writer.blobs[reference["tensor"]].shape
                reference["tensor"] = writer.put(to_blob(slopes.view(shape)))
                derived += [] if call in derived else [call]
    folder = tmp_path_factory.mktemp("derivatives")
    return audit(writer, folder), audit(spoilt_copies(writer, derived, 0.01, False, False), folder)


@pytest.mark.parametrize("layer", LAYERS)
def test_finite_differences_are_right(audited, layer):
    own = [x for x in audited[0] if x["source"] == layer]
    assert own
    assert [x for x in own if x["verdict"] != "right"] == []


@pytest.mark.parametrize("layer", [name for name in LAYERS if name not in COMPOSITE])
def test_a_gradient_that_is_one_percent_off_is_wrong(audited, layer):
    assert {x["verdict"] for x in audited[1] if x["source"] == layer} == {"wrong"}
