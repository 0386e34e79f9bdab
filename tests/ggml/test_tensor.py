"""The binding: numpy's meaning for what it accepts, and a Python exception for the rest."""

import gc
import os
import signal
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import transcribe_ggml as tg
from transcribe_ggml import ggml

shapes = arrays.array_shapes(min_dims=1, max_dims=4, max_side=4)


@pytest.fixture(scope="module")
def cpu():
    return ggml.Backend()


def numbers(shape):
    return 1 + np.random.default_rng(len(shape)).random(shape)


@st.composite
def steps(draw, shape):
    """One operation on an array of this shape, for tensors and for numpy."""
    axis, other = draw(st.integers(-len(shape), len(shape) - 1)), draw(st.integers(0, len(shape) - 1))
    index = draw(arrays.basic_indices(shape, allow_newaxis=True, min_dims=1, max_dims=4))
    partner = numbers(draw(arrays.broadcastable_shapes(shape, min_dims=1, max_dims=4, max_side=4)))
    matrix, tensor = numbers((shape[-1], 3)), ggml.constant(partner)
    widths = [(1, 2) if i == axis % len(shape) else (0, 0) for i in range(len(shape))]
    both = [lambda x: x[index], lambda x: x.swapaxes(axis, other), lambda x: x.reshape(-1), lambda x: 2 - x / 3]
    both += [lambda x: x.sum(axis, keepdims=True), lambda x: -x.mean(axis, keepdims=x.ndim == 1)]
    pairs = [
        (lambda x: x + tensor, lambda x: x + partner),
        (lambda x: tensor - x, lambda x: partner - x),
        (lambda x: x * x / tensor, lambda x: x * x / partner),
        (lambda x: ggml.concat(x, 2 * x, axis), lambda x: np.concatenate([x, 2 * x], axis)),
        (lambda x: ggml.pad(x, axis, 1, 2), lambda x: np.pad(x, widths)),
        (lambda x: ggml.linear(x, ggml.constant(matrix).mT), lambda x: x @ matrix),
        (ggml.relu, lambda x: np.maximum(x, 0)),
    ]
    if len(shape) > 1:
        both.append(lambda x: x @ x.mT)
    return draw(st.sampled_from(pairs + [(step, step) for step in both]))


@pytest.mark.slow
@settings(max_examples=600)
@given(st.data(), shapes)
def test_chains_of_operations_match_numpy(cpu, data, shape):
    start = expected = numbers(shape)
    chain = []
    for _ in range(data.draw(st.integers(1, 4))):
        ours, theirs = data.draw(steps(expected.shape))
        try:
            ours(ggml.constant(expected))
        except tg.GraphError as error:
            assert not theirs(expected).size or "negative step" in str(error)
            continue
        chain.append(ours)
        expected = theirs(expected)

    def network(x):
        for step in chain:
            x = step(x)
        return x

    actual = cpu.run(network, start)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


ANY_OPERATION = [
    lambda a, b, n: a + b,
    lambda a, b, n: a @ b,
    lambda a, b, n: a.reshape(n, -1),
    lambda a, b, n: a.swapaxes(n, 0),
    lambda a, b, n: a[n, ..., n:],
    lambda a, b, n: ggml.linear(a, b),
    lambda a, b, n: ggml.linear(a, a, b),
    lambda a, b, n: ggml.layer_norm(a, b, epsilon=n),
    lambda a, b, n: ggml.glu(a.swapaxes(0, -1)),
    lambda a, b, n: ggml.likeliest(a.swapaxes(0, -1)),
    lambda a, b, n: ggml.concat(a, b, n),
    lambda a, b, n: ggml.pad(a, n, n, 1),
    lambda a, b, n: ggml.depthwise_conv(a, b, stride=n),
    lambda a, b, n: ggml.attention(a, b, b, n),
    lambda a, b, n: ggml.attention(a, a, a, 1, span=ggml.Span(n), lengths=b),
    lambda a, b, n: ggml.attention(a, a, a, 1, positions=b),
]


@pytest.mark.slow
@settings(max_examples=500)
@given(
    st.sampled_from(ANY_OPERATION), *[arrays.array_shapes(max_dims=5, min_side=1, max_side=2)] * 2, st.integers(-1, 2)
)
def test_no_shape_aborts_the_process(backend, operation, first, second, number):
    try:
        result = backend.run(lambda a, b: operation(a, b, number), numbers(first), numbers(second))
    except tg.GraphError:
        return
    assert result.size


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + x.mT, r"\[2, 3\] and \[3, 2\] do not broadcast"),
        (lambda x: ggml.linear(x, x.mT), r"weight should be \[3, 3\], not \[3, 2\]"),
        (lambda x: x[:, 3:], "none of them empty"),
        (lambda x: x * ggml.constant([1, 2, 3], "f16"), "takes f32 values"),
        (lambda x: ggml.linear(x, np.ones((4, 3))), "wrap arrays in constant"),
        (lambda x: ggml.constant([1, 2, 3], "q8_0"), "multiple of 32"),
        (lambda x: None, "returns an f32 tensor"),
    ],
)
def test_mistakes_are_named(cpu, function, message):
    with pytest.raises(tg.GraphError, match=message):
        cpu.run(function, np.ones((2, 3)))


def test_a_function_is_traced_once_for_each_shape_and_constants_survive(cpu):
    traced = []

    def network(x, unused):
        traced.append(x.shape)
        return ggml.relu(x * ggml.constant([1, 2]) + 1)

    cpu.run(network, np.ones((500_000, 2)), [0])  # working memory grows now, not between the runs below
    for rows in (1, 3, 1, 3):
        gc.collect()
        np.testing.assert_array_equal(cpu.run(network, np.ones((rows, 2)), [0]), [[2, 3]] * rows)
    assert traced[1:] == [(1, 2), (3, 2)]


def test_plans_stay_right_when_working_memory_grows():
    backend = ggml.Backend()
    for size in (4, 1_000_000, 4, 9_000_000, 1_000_000, 4):
        assert backend.run(ggml.relu, np.full(size, 3))[-1] == 3


def test_the_plan_cache_is_bounded():
    backend = ggml.Backend()
    backend.tuning = replace(backend.tuning, plan_cache_bytes=1_000_000)
    for size in range(200, 0, -1):
        backend.run(ggml.relu, np.ones(size))
    assert 1 < len(backend._plans) < 20


def test_a_plans_own_constants_count_against_the_cache():
    backend = ggml.Backend()
    backend.tuning = replace(backend.tuning, plan_cache_bytes=10_000_000)

    def network(x):
        return x + ggml.constant(np.ones(1_000_000))[: x.size]

    for size in range(20, 0, -1):
        backend.run(network, np.ones(size))
    assert len(backend._plans) == 2


def test_graphs_may_be_deep(cpu):
    def network(x):
        for _ in range(5000):
            x = x + 1
        return x

    assert cpu.run(network, [0]) == [5000]


def test_a_graph_too_large_for_memory_raises(cpu):
    with pytest.raises(MemoryError):
        cpu.run(lambda x: (x[:, None, None] * x[:, None] * x).sum().sum().sum(), np.ones(100_000))
    assert cpu.run(ggml.relu, [1]) == [1]


def test_variables_carry_over_and_change_after_every_read(backend):
    older, newer = ggml.Variable(2), ggml.Variable(2)

    def shift(x):
        newer.assign(x)
        older.assign(newer)
        return ggml.concat(older, newer)

    results = [backend.run(shift, [n, -n]).tolist() for n in (1, 2, 3)]
    assert results == [[0, 0, 0, 0], [0, 0, 1, -1], [1, -1, 2, -2]]


def test_a_precomputed_value_is_computed_once(cpu):
    source = ggml.constant([1, 2])
    table = ggml.Precomputed(source * 10)
    assert cpu.run(lambda x: x + table, [1, 1]).tolist() == [11, 21]
    source.stored[:] = 0
    assert cpu.run(lambda x: x * table, [2, 2]).tolist() == [20, 40]


def test_plans_do_not_keep_a_methods_object_alive(cpu):
    class Network:
        def forward(self, x):
            return x + 1

    network = Network()
    alive = weakref.ref(network)
    cpu.run(network.forward, [1])
    del network
    assert alive() is None


def test_taps_are_read_only_when_asked_for(cpu):
    def network(x):
        return ggml.tap("b.out", ggml.tap("a.out", x + 1)[1:]) * 2

    with ggml.recording("b.*") as taps:
        assert cpu.run(network, [1, 2]) == [6]
    assert taps == {"b.out": [3]}
    assert cpu.run(network, [5, 6]) == [14]
    assert taps == {"b.out": [3]}


def test_weights_are_reached_by_prefix():
    weight = ggml.constant([1])
    w = ggml.Weights({"blocks.3.attn.weight": weight}).blocks[3].attn
    assert (w.weight, w.bias, str(w)) == (weight, None, "blocks.3.attn")
    with pytest.raises(tg.GraphError, match=r"no tensor blocks\.3\.attn\.q\.weight"):
        _ = w.q.weight


def test_threads_take_turns(cpu):
    results = {}

    def work(n):
        results[n] = all((cpu.run(ggml.relu, np.full(1000 * n + i, n)) == n).all() for i in range(30))

    threads = [threading.Thread(target=work, args=(n,)) for n in range(1, 6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(1, 6), True)


def test_a_forked_child_can_compute(cpu):
    cpu.run(ggml.softmax, np.ones((64, 4)))
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(cpu.run(ggml.softmax, np.ones((64, 4)))[-1, -1] != 0.25))
    assert os.waitpid(child, 0)[1] == 0
