"""Every kernel against plain numpy, on odd shapes, tuned and stock, on each instruction set."""

import numpy as np
import pytest
from conftest import TUNED, backend_on, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st

from transcribe_ggml import ggml
from transcribe_ggml.ggml.mel import mel_energies

EXACT = 1e-5
SIXTEEN_BITS = 0.002
INT8 = 0.02  # rounding both sides of a product to int8 costs about 0.01
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def matrix(rng, outputs, depth, dtype="q8_0"):
    weight = ggml.constant(rng.standard_normal((outputs, depth)) / np.sqrt(depth), dtype)
    return weight, weight.numpy().astype(np.float64)


ACTIVATIONS = {
    "none": (lambda x: x, lambda x: x),
    "relu": (ggml.relu, lambda x: np.maximum(x, 0)),
    "silu": (ggml.silu, lambda x: x * sigmoid(x)),
    "glu": (ggml.glu, lambda x: x[..., : x.shape[-1] // 2] * sigmoid(x[..., x.shape[-1] // 2 :])),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("rows", "depth", "outputs"),
    [
        (1, 32, 62),
        (2, 96, 130),
        (3, 256, 128),
        (4, 288, 66),
        (5, 544, 384),
        (6, 64, 6),
        (7, 1024, 258),
        (139, 320, 640),
    ],
)
def test_linear_with_its_epilogue(backend, rng, rows, depth, outputs, activation):
    ours, theirs = ACTIVATIONS[activation]
    (weight, w), bias, x = (
        matrix(rng, outputs, depth),
        rng.standard_normal(outputs),
        rng.standard_normal((2, rows, depth)),
    )
    expected = 0.5 * theirs(x @ w.T + bias)
    residual = rng.standard_normal(expected.shape)
    actual = backend.run(lambda x, r: r + 0.5 * ours(ggml.linear(x, weight, ggml.constant(bias))), x, residual)
    assert relative_error(actual - residual, expected) < INT8


@pytest.mark.parametrize("instruction_set", TUNED)
def test_integer_products_do_not_saturate(instruction_set):
    """One spike rotates to 256 values of full size, which is where 16-bit partial sums would saturate."""
    x = np.eye(512)[[0, 1, 77, 255, 256, 300, 511]] * np.array([1, -1, 1, -1, 1, -1, 1])[:, None]
    weight = ggml.constant(np.eye(512) * 127, "q8_0")
    actual = backend_on(instruction_set, "tuned").run(lambda x: ggml.linear(x, weight), x)
    np.testing.assert_allclose(actual, x * 127, rtol=0.01, atol=0.02)


def test_an_outlier_channel_does_not_drown_the_others(rng):
    x = rng.standard_normal((20, 1024))
    x[:, 5] = 60
    values = rng.standard_normal((64, 1024))
    values[:, 5] = 0
    weight = ggml.constant(values, "q8_0")
    actual = backend_on(TUNED[-1], "tuned").run(lambda x: ggml.linear(x, weight), x)
    assert relative_error(actual, x @ weight.numpy().T) < 0.03  # 0.07 without the rotation


def test_a_large_bias_in_the_norm_before_a_product_costs_no_precision(rng):
    (weight, w), x, (gain, bias) = matrix(rng, 64, 256), rng.standard_normal((9, 256)), rng.standard_normal((2, 256))
    norm = ggml.constant(gain), ggml.constant(100 * bias)
    actual = backend_on(TUNED[-1], "tuned").run(lambda x: ggml.linear(ggml.layer_norm(x, *norm), weight), x)
    assert relative_error(actual - w @ (100 * bias), layer_norm(x, gain, 0) @ w.T) < INT8


@pytest.mark.parametrize("instruction_set", TUNED)
@given(seeds, st.sampled_from([0, 1, 4, 32]), st.sampled_from([0.03, 0.3, 1]))
def test_inputs_that_match_their_weights_do_not_overflow(instruction_set, rng, spikes, share):
    """Sums are largest where a row meets itself. Spikes, which rotate to blocks of like values, fill them unevenly."""
    rows = rng.standard_normal((7, 512)) * (rng.random((7, 512)) < share)
    rows[np.arange(7)[:, None], rng.integers(0, 512, (7, spikes))] = 100
    weight = ggml.constant(np.concatenate([rows, -rows]), "q8_0")
    x = weight.numpy()
    actual = backend_on(instruction_set, "tuned").run(lambda x: ggml.linear(x, weight), x)
    lengths = np.linalg.norm(x, axis=1)
    assert (np.abs(actual - x @ x.T) <= INT8 * np.outer(lengths, lengths) + 1e-6).all()


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "q8_0", "q6_k", "q5_k", "q4_k"])
def test_linear_takes_every_storage_type(backend, rng, dtype):
    (weight, w), x = matrix(rng, 37, 512, dtype), rng.standard_normal((11, 512))
    assert relative_error(backend.run(lambda x: ggml.linear(x, weight), x), x @ w.T) < (
        EXACT if dtype == "f32" else INT8
    )


@pytest.mark.parametrize("hidden", [32, 224, 256, 544])
@pytest.mark.parametrize("between", ["silu", "glu", "softmax", "layer_norm", "conv"])
def test_kernels_that_quantise_their_result(backend, rng, hidden, between):
    gain, taps = rng.standard_normal(hidden), rng.standard_normal((1, hidden))
    ours, theirs = {
        **ACTIVATIONS,
        "softmax": (ggml.softmax, softmax),
        "layer_norm": (lambda x: ggml.layer_norm(x, ggml.constant(gain)), lambda x: layer_norm(x, gain, 0)),
        "conv": (lambda x: ggml.relu(ggml.depthwise_conv(x, ggml.constant(taps))), lambda x: np.maximum(x * taps, 0)),
    }[between]
    (first, w1), (second, w2) = matrix(rng, hidden * (2 if between == "glu" else 1), 96), matrix(rng, 45, hidden)
    x = rng.standard_normal((2, 13, 96))
    actual = backend.run(lambda x: ggml.linear(ours(ggml.linear(x, first)), second), x)
    assert relative_error(actual, theirs(x @ w1.T) @ w2.T) < 1.5 * INT8


def test_a_peaked_softmax_loses_nothing_by_skipping_unlikely_groups(backend, rng):
    (weight, w), logits = matrix(rng, 70, 2048), rng.standard_normal((15, 2048))
    logits[np.arange(15)[:, None], rng.integers(0, 2048, (15, 2))] = [20, 17]
    actual = backend.run(lambda x: ggml.linear(ggml.softmax(x), weight), logits)
    assert relative_error(actual, softmax(logits) @ w.T) < INT8


def test_a_value_that_is_used_twice_is_not_fused_away(backend, rng):
    (weight, w), x = matrix(rng, 64, 64), rng.standard_normal((5, 64))

    def network(x):
        y = ggml.linear(x, weight)
        return y, ggml.relu(y), y + y

    for actual, expected in zip(backend.run(network, x), (x @ w.T, np.maximum(x @ w.T, 0), 2 * x @ w.T), strict=True):
        assert relative_error(actual, expected) < INT8


@pytest.mark.parametrize("columns", [2, 7, 16, 33, 256, 1031])
def test_row_kernels(backend, rng, columns):
    x, (weight, bias) = 30 + 8 * rng.standard_normal((3, 5, columns)), rng.standard_normal((2, columns))
    normal, probabilities, best = backend.run(
        lambda x: (ggml.layer_norm(x, ggml.constant(weight), ggml.constant(bias)), ggml.softmax(x), ggml.likeliest(x)),
        x,
    )
    assert relative_error(normal, layer_norm(x, weight, bias)) < 10 * EXACT
    assert relative_error(probabilities, softmax(x)) < EXACT
    np.testing.assert_array_equal(best[..., 0], x.argmax(-1))
    assert relative_error(best[..., 1], softmax(x).max(-1)) < EXACT


@settings(max_examples=60)
@given(seeds, st.integers(1, 2), st.sampled_from([1, 5, 16, 300]), st.integers(1, 3), st.booleans())
def test_depthwise_conv(backend, rng, axes, channels, stride, one_plane):
    taps, (left, right) = rng.integers(1, 9 // axes, axes), map(int, rng.integers(0, 6, 2))
    extent = np.maximum(1, taps - left - right) + rng.integers(0, 12, axes)
    x = rng.standard_normal((2, *extent, 1 if one_plane else channels))
    kernel, bias = rng.standard_normal((*taps, channels)), rng.standard_normal(channels)
    padded, inner = np.pad(x, [(0, 0), *[(left, right)] * axes, (0, 0)]), tuple(range(1, axes + 1))
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, inner)[
        (slice(None), *[slice(None, None, stride)] * axes)
    ]
    expected = (windows * np.moveaxis(kernel, -1, 0)).sum(tuple(range(-axes, 0))) + bias
    actual = backend.run(
        lambda *inputs: ggml.silu(ggml.depthwise_conv(*inputs, stride, (left, right))), x, kernel, bias
    )
    assert relative_error(actual, expected * sigmoid(expected)) < EXACT


def attention_by_loops(q, k, v, heads, span, positions, position_queries, lengths, starts):
    out, past, width = np.zeros_like(q), k.shape[1] - q.shape[1], q.shape[2] // heads
    for clip, i, head in np.ndindex(*q.shape[:2], heads):
        if starts[clip] <= i + past < lengths[clip]:
            start, columns = past + i - i % span.chunk, slice(head * width, (head + 1) * width)
            seen = np.arange(max(starts[clip], start - span.left), min(lengths[clip], start + span.chunk + span.right))
            scores = k[clip, seen, columns] @ q[clip, i, columns]
            if positions is not None:
                table = positions if positions.shape[1] == width else positions[:, columns]
                scores += table[seen - past - i - span.offsets.start] @ position_queries[clip, i, columns]
            out[clip, i, columns] = softmax(scores / np.sqrt(width)) @ v[clip, seen, columns]
    return out


@settings(max_examples=80)
@given(
    rng=seeds,
    queries=st.sampled_from([1, 2, 7, 33, 128, 131, 260]),
    past=st.sampled_from([0, 0, 0, 19]),
    heads=st.integers(1, 3),
    width=st.sampled_from([3, 16, 40, 128]),
    chunk=st.sampled_from([None, 1, 5, 16, 128]),
    reach=st.sampled_from([(0, 0), (0, 0), (10, 0), (3, 40), (500, 500)]),
    table=st.sampled_from([None, "shared", "by head"]),
    ragged=st.booleans(),
)
def test_attention(backend, rng, queries, past, heads, width, chunk, reach, table, ragged):
    keys, channels = queries + past, heads * width
    span = ggml.Span(chunk, *reach) if chunk else ggml.Span(queries, past)
    (q, other), kv = rng.standard_normal((2, 2, queries, channels)), rng.standard_normal((2, keys, 2 * channels))
    positions = table and rng.standard_normal((len(span.offsets), width if table == "shared" else channels))
    lengths = np.array([keys, rng.integers(1, keys + 1) if ragged else keys])

    starts = np.array([rng.integers(keys) if ragged else 0, 0])

    def network(q, kv, other, lengths, starts):
        return ggml.attention(
            *(q, kv[..., :channels], kv[..., channels:], heads),
            span=span if chunk else None,
            positions=table and ggml.constant(positions),
            position_queries=other if table == "by head" else None,
            lengths=lengths if ragged else None,
            starts=starts if ragged else None,
        )

    actual = backend.run(network, q, kv, other, lengths, starts)
    expected = attention_by_loops(
        q, *np.split(kv, 2, -1), heads, span, positions, other if table == "by head" else q, lengths, starts
    )
    assert np.isfinite(actual).all()
    real = (starts[:, None] <= np.arange(past, keys)) & (np.arange(past, keys) < lengths[:, None])
    assert relative_error(actual[real], expected[real]) < (
        SIXTEEN_BITS if backend.kernels == "tuned" or backend.forms.attention == "flash" else EXACT
    )


@pytest.mark.parametrize("instruction_set", TUNED)
def test_results_do_not_depend_on_the_number_of_threads(instruction_set, rng):
    (first, _), (second, _), x = matrix(rng, 512, 64), matrix(rng, 64, 512), rng.standard_normal((1, 211, 64))

    def network(x):
        x = x + ggml.linear(ggml.silu(ggml.linear(x, first)), second)
        return ggml.attention(x, x, x, 2)

    expected = backend_on(instruction_set, "tuned", threads=1).run(network, x)
    for threads in (2, 3, 7):
        backend = backend_on(instruction_set, "tuned", threads)
        for _ in range(2):  # a replay finds the task counters reset
            np.testing.assert_array_equal(backend.run(network, x), expected)


@pytest.mark.parametrize(
    ("size", "hop", "frames"), [(512, 160, 19), (400, 160, 8), (126, 7, 1), (2, 1, 3), (512, 160, 0)]
)
def test_mel_energies(rng, size, hop, frames):
    samples, window = rng.standard_normal(size + (frames - 1) * hop), rng.random(size)
    filters = rng.random((9, size // 2 + 1)) * (rng.random((9, size // 2 + 1)) < 0.5)
    framed = np.array([samples[i * hop : i * hop + size] for i in range(frames)]).reshape(frames, size)
    expected = np.abs(np.fft.rfft(framed * window)) ** 2 @ filters.T
    assert relative_error(mel_energies(samples, window, hop, filters), expected) < EXACT


@pytest.mark.parametrize(("rows", "columns"), [(1, 32), (7, 288), (13, 1024)])
def test_rms_norm_and_a_gated_product(backend, rng, rows, columns):
    x, gain = rng.standard_normal((rows, columns)) + 0.5, rng.uniform(0.5, 2, columns)
    (gate, gates), (up, ups), (down, downs) = (matrix(rng, columns, columns) for _ in range(3))

    def network(x):
        normal = ggml.rms_norm(x, ggml.constant(gain), 0.1)
        return normal, normal * x, ggml.linear(ggml.silu(ggml.linear(normal, gate)) * ggml.linear(normal, up), down)

    normal = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.1) * gain
    gated = (normal @ gates.T) * sigmoid(normal @ gates.T) * (normal @ ups.T)
    expected = zip((normal, normal * x, gated @ downs.T), (EXACT, EXACT, 2 * INT8), strict=True)
    for found, (values, error) in zip(backend.run(network, x), expected, strict=True):
        assert relative_error(found, values) < error


def test_rotary_turns_each_row_by_its_own_position(backend, rng):
    x, positions = rng.standard_normal((2, 5, 3, 64)), rng.integers(0, 900, (2, 5))
    angles = positions[..., None, None] * 1e4 ** -(np.arange(32) / 32)
    turned = (x[..., :32] + 1j * x[..., 32:]) * np.exp(1j * angles)
    found = backend.run(lambda x, positions: ggml.rotary(x, positions, 1e4), x, positions)
    assert relative_error(found, np.concatenate([turned.real, turned.imag], -1)) < 10 * EXACT
