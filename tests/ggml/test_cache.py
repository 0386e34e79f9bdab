"""Attention over cached keys and values, and the other operations of a decoder, against numpy."""

import math

import numpy as np
import pytest
from conftest import relative_error
from hypothesis import given, settings
from hypothesis import strategies as st

from transcribe_ggml import GraphError, ggml


def attended(q, k, v, mask, width):
    q, k, v = (x.reshape(*x.shape[:2], -1, width).swapaxes(1, 2) for x in (q, k, v))
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(q @ k.mT / width**0.5) * mask[:, None]
    return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(len(q), q.shape[2], -1)


@settings(max_examples=25)
@given(
    batch=st.integers(1, 3),
    heads=st.integers(1, 3),
    group=st.integers(1, 2),
    width=st.sampled_from([8, 40, 64, 128]),
    first=st.integers(1, 270),
    steps=st.lists(st.integers(1, 8), min_size=1, max_size=3),
)
def test_a_cache_filled_in_any_order_gives_plain_attention(backend, batch, heads, group, width, first, steps):
    rng, total = np.random.default_rng(first), first + sum(steps)
    cache = ggml.Cache(batch, total, heads * width, heads)
    k, v = rng.normal(size=(2, batch, cache.shape[1], heads * width))
    backend.run(lambda k, v: ggml.after(k[0, 0], cache.storing(k, v)), k[:, :first], v[:, :first])
    filled = np.arange(cache.shape[1]) < first
    for slots in np.split(first + rng.permutation(sum(steps)), np.cumsum(steps)[:-1]):
        filled[slots] = True
        q = rng.normal(size=(batch, len(slots), group * heads * width))
        mask = filled * (rng.random((batch, rng.choice([1, len(slots)]), filled.size)) < 0.5)
        mask[..., slots[0]] = True
        inputs = q, k[:, slots], v[:, slots], slots, mask
        heard = backend.run(lambda q, k, v, slots, mask: ggml.attend(q, cache.storing(k, v, slots), mask), *inputs)
        assert relative_error(heard, attended(q, k, v, mask, width)) < 2e-3
        again = backend.run(lambda q, mask: ggml.attend(q, cache, mask), q, mask)
        assert np.array_equal(again, heard)


def test_slots_outside_a_cache_and_a_query_that_sees_nothing_do_no_harm(backend, rng):
    cache, x = ggml.Cache(1, 4, 64, 1), rng.normal(size=(1, 2, 64))
    heard = backend.run(
        lambda x, slots, mask: ggml.attend(x, cache.storing(x, x, slots), mask), x, [-5, 1e9], np.zeros((1, 1, 256))
    )
    assert np.isfinite(heard).all()


def test_misuse_of_a_cache_is_an_error():
    cache, x = ggml.Cache(1, 4, 64, 2), ggml.constant(np.ones((1, 2, 64)))
    for misuse in (
        lambda: cache + 1,
        lambda: cache.storing(x, x[..., :32]),
        lambda: ggml.attend(x, x, x),
        lambda: ggml.attend(x, cache, ggml.constant(np.ones((1, 2, 257)))),
        lambda: ggml.attend(x[..., :32], cache, x),
        lambda: ggml.Cache(1, 4, 64, 3),
    ):
        with pytest.raises(GraphError):
            misuse()


@pytest.mark.parametrize(("classes", "count"), [(5, 5), (300, 1), (51_865, 6)])
def test_the_likeliest_few(backend, rng, classes, count):
    logits = 3 * rng.normal(size=(2, 3, classes)).astype(np.float32)
    pairs = backend.run(lambda x: ggml.likeliest(x, count), logits).reshape(2, 3, count, 2)
    indices = pairs[..., 0].astype(int)
    assert np.array_equal(np.sort(indices), np.sort(logits.argsort()[..., -count:]))
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    assert np.allclose(pairs[..., 1], np.take_along_axis(probabilities, indices, -1), rtol=1e-4)


def test_gelu_is_the_exact_one_also_where_a_kernel_takes_it_in(backend):
    x = np.linspace(-40, 40, 4000)[None, :, None]
    one = ggml.constant([[1.0]])
    values = backend.run(lambda x: ggml.gelu(ggml.depthwise_conv(x, one)), x)
    assert np.abs(values - x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2).max() < 2e-5


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (2, 5), (1, 1)])
def test_windows(backend, rng, size, stride):
    x = rng.normal(size=(2, 12, 5)).astype(np.float32)
    expected = np.stack([x[:, i : i + size].reshape(2, -1) for i in range(0, 13 - size, stride)], 1)
    assert np.array_equal(backend.run(lambda x: ggml.windows(x, size, stride), x), expected)


def test_pick(backend, rng):
    x, indices = rng.normal(size=(2, 3, 7)).astype(np.float32), np.array([[0, 6, 3], [99, -1, 2]])
    expected = np.take_along_axis(x, indices.clip(0, 6)[..., None], -1)[..., 0]
    assert np.array_equal(backend.run(ggml.pick, x, indices), expected)
