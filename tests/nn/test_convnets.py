import copy

import torch
from hypothesis import given
from hypothesis import strategies as st

from inion.nn.architectures import convnets

builders = st.sampled_from(list(convnets.SIZES))


@given(builders, st.integers(1, 4), st.integers(4, 60), st.booleans(), st.booleans())
def test_fast_path_matches_layer_outputs_and_gradients(name, n_channels, n_times, short, train):
    torch.manual_seed(0)
    network = (
        getattr(convnets, f"build_{name}")(
            n_channels, n_times, 2, 20.0, 0.0, convnets.SIZES[name][short]
        )
        .double()
        .train(train)
    )
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    reference, eeg = copy.deepcopy(network), torch.randn(5, n_channels, n_times).double() + 0.5
    actual, expected = network.extract_features(eeg), reference.layers(eeg[:, None])
    torch.testing.assert_close(actual, expected)
    for output in actual, expected:
        output.sin().sum().backward()
    pairs = zip(network.layers.parameters(), reference.layers.parameters(), strict=True)
    for tensor, reference_tensor in pairs:
        torch.testing.assert_close(tensor.grad, reference_tensor.grad)
    for tensor, reference_tensor in zip(network.buffers(), reference.buffers(), strict=True):
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, reference_tensor)
