import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from inion.nn.layers.blocks import (
    Attention,
    ChannelMix,
    Dropout,
    MaxNormLinear,
    TransformerBlock,
    build_rotary_embedding,
    build_sinusoidal_positions,
    record_attention_weights,
)
from inion.nn.layers.kernels import apply_rotary_embedding, compute_attention


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def copy_attention(module, reference):
    module.qkv.load_state_dict({"weight": reference.in_proj_weight, "bias": reference.in_proj_bias})
    module.proj.load_state_dict(reference.out_proj.state_dict())


@pytest.mark.parametrize("pre_norm", [False, True])
def test_block_matches_pytorch_decoder_layer(pre_norm):
    reference = nn.TransformerDecoderLayer(16, 4, 24, 0.0, batch_first=True, norm_first=pre_norm)
    module = TransformerBlock(16, 4, 24, pre_norm=pre_norm, cross=True)
    copy_attention(module.attn, reference.self_attn)
    copy_attention(module.cross, reference.multihead_attn)
    module.fc1.load_state_dict(reference.linear1.state_dict())
    module.fc2 = reference.linear2
    tokens, memory = torch.randn(2, 5, 16), torch.randn(2, 7, 16)
    torch.testing.assert_close(module(tokens, memory), reference(tokens, memory))


@given(st.integers(1, 6), st.booleans())
def test_n_output_tokens_matches_slice_of_full_output(n_output_tokens, pre_norm):
    block, tokens = TransformerBlock(16, 2, 8, pre_norm=pre_norm), torch.randn(2, 6, 16)
    rotary = build_rotary_embedding(torch.arange(6.0), 8)
    torch.testing.assert_close(
        block(tokens, None, rotary, n_output_tokens),
        block(tokens, None, rotary)[:, -n_output_tokens:],
    )


def test_rotary_attention_is_shift_invariant():
    attention, tokens, times = Attention(16, 2), torch.randn(1, 5, 16), torch.arange(5.0)
    now, later, faster = (
        attention(tokens, None, build_rotary_embedding(t, 8)) for t in (times, times + 7, 2 * times)
    )
    torch.testing.assert_close(now, later)
    assert not torch.allclose(now, faster, atol=1e-3)


@pytest.mark.parametrize("limit", ["_MAX_ATTENTION_WEIGHTS", "_CACHE_BLOCK_WEIGHTS"])
def test_bfloat16_attention_and_gradients_match_float32(monkeypatch, limit):
    monkeypatch.setattr(f"inion.nn.layers.kernels.{limit}", 1000)
    inputs = [torch.randn(3, 4, n, 8, requires_grad=True) for n in (9, 20, 20)]
    direction, results = torch.randn(3, 4, 9, 8), []
    for dtype in torch.float32, torch.bfloat16:
        output = compute_attention(*(part.to(dtype) for part in inputs)).float()
        results.append([output, *torch.autograd.grad(output, inputs, direction)])
    for float_output, bf16_output in zip(*results, strict=True):
        assert (bf16_output - float_output).norm() < 0.02 * float_output.norm()


@given(st.floats(0.05, 0.9))
def test_dropout_masks_are_independent_and_preserve_mean(p):
    dropout, ones = Dropout(p), torch.ones(200, 200).T
    first, second = dropout(ones), dropout(ones)
    assert float((first == 0).float().mean()) == pytest.approx(p, abs=0.02)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(p * p, abs=0.02)
    assert float(first.mean()) == pytest.approx(1, abs=0.06)
    assert torch.equal(dropout.eval()(ones), ones)


def test_attention_dropout_is_unbiased():
    attention, tokens = Attention(8, 2, 0.5), torch.randn(1, 6, 8)
    outputs = attention(tokens.expand(4000, -1, -1))
    assert outputs.std(0).min() > 0.01
    torch.testing.assert_close(outputs.mean(0), attention.eval()(tokens)[0], atol=0.03, rtol=0)


def test_max_norm_rescales_only_rows_above_limit():
    weights = {"weight": torch.tensor([[3.0, 4.0], [0.3, 0.4]])}
    capped = torch.tensor([[0.6, 0.8], [0.3, 0.4]])
    linear, mix = MaxNormLinear(2, 2, 1.0, bias=False), ChannelMix(2, 2, 1.0, bias=False)
    for layer in linear, mix:
        layer.load_state_dict(weights)
    torch.testing.assert_close(linear(torch.eye(2)).T, capped)
    torch.testing.assert_close(mix(torch.eye(2)[None])[0], capped)


def test_attention_weights_are_recorded_only_within_context():
    network = nn.Sequential(TransformerBlock(8, 2, 8), TransformerBlock(8, 2, 8))
    with record_attention_weights(network) as weights:
        network(torch.randn(3, 5, 8))
    network(torch.randn(3, 5, 8))
    torch.testing.assert_close(torch.stack(weights).sum(-1), torch.ones(2, 3, 2, 5))


def test_positions_interleave_sines_and_cosines():
    angles = torch.tensor([3, 0.03])
    code = build_sinusoidal_positions(4, 4)[3]
    torch.testing.assert_close((code[0::2], code[1::2]), (angles.sin(), angles.cos()))


@pytest.mark.parametrize("activation", [nn.GELU, nn.ReLU])
def test_bfloat16_block_matches_without_gradients(activation):
    block, tokens = (
        TransformerBlock(16, 2, 32, activation=activation).bfloat16(),
        torch.randn(2, 5, 16).bfloat16(),
    )
    float_output = block(tokens).float()
    with torch.no_grad():
        assert (block(tokens) - float_output).norm() < 0.01 * float_output.norm()


def test_bfloat16_rotation_matches_float32():
    heads, rotary = (
        torch.randn(2, 5, 3, 8).transpose(1, 2),
        build_rotary_embedding(torch.arange(7.0), 8),
    )
    rotated = apply_rotary_embedding(heads.bfloat16(), *rotary).float()
    torch.testing.assert_close(rotated, apply_rotary_embedding(heads, *rotary), atol=0.04, rtol=0)


@pytest.mark.parametrize("activation", [nn.GELU, nn.ReLU, nn.Tanh])
@pytest.mark.parametrize("n_output_tokens", [None, 30])
def test_large_block_matches_without_gradients(activation, n_output_tokens):
    block, tokens = TransformerBlock(128, 4, 256, activation=activation), torch.randn(8, 40, 128)
    expected = block(tokens, n_output_tokens=n_output_tokens)
    with torch.no_grad():
        torch.testing.assert_close(
            block(tokens, n_output_tokens=n_output_tokens), expected, atol=2e-5, rtol=0
        )


@pytest.mark.parametrize("grad_enabled", [False, True])
def test_block_compiles_as_full_graph(grad_enabled):
    block, tokens = (
        TransformerBlock(64, 4, 256, activation=nn.GELU, pre_norm=True),
        torch.randn(4, 20, 64),
    )
    arguments = tokens, None, build_rotary_embedding(torch.arange(20.0), 16)
    with torch.set_grad_enabled(grad_enabled), torch.autocast("cpu", torch.bfloat16):
        compiled_output = torch.compile(block, fullgraph=True, backend="eager")(*arguments)
        torch.testing.assert_close(compiled_output, block(*arguments), atol=0.03, rtol=0)
