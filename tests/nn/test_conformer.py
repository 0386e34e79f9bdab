"""The conformer's options, its streaming, and the transducer's loop."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from conftest import relative_error, run
from references import Nemotron, ParakeetCtc, ParakeetTdt
from speech import babble

import transcribe_ggml as tg
from transcribe_ggml import ggml
from transcribe_ggml.families.base import Options
from transcribe_ggml.families.parakeet import attention_span

pytestmark = pytest.mark.slow
CLIP = babble(3.1)


def encoded(reference, clip=CLIP, **changes):
    model = tg.load(reference.path, quant="f32")
    model._family.config = replace(model._family.config, **changes)
    return run(model, clip)[0]["enc.out"]


def assert_option_matters(reference, expected, **changes):
    assert relative_error(encoded(reference, **changes), expected) < 1e-4
    assert relative_error(encoded(reference), expected) > 0.01


def test_parakeet_with_a_sliding_window(built):
    reference, frames = built(ParakeetCtc), torch.arange(39)
    band = (frames - frames[:, None] >= -5) & (frames - frames[:, None] <= 2)

    def narrow(_, inputs, options):
        return inputs, options | {"attention_mask": options["attention_mask"] & band}

    hooks = [
        layer.self_attn.register_forward_pre_hook(narrow, with_kwargs=True) for layer in reference.model.encoder.layers
    ]
    expected = reference.run(CLIP)[0]["enc.out"]
    for hook in hooks:
        hook.remove()
    assert_option_matters(reference, expected, span=attention_span("regular", 5, 2))


@pytest.mark.parametrize("context", [(8, 0), (6, 2), (0, 8)])
def test_parakeet_with_any_convolution_context(built, context):
    def forward(conv, x):
        x = torch.nn.functional.pad(x, context) if conv.groups > 1 else x
        return torch.nn.functional.conv1d(x, conv.weight, conv.bias, groups=conv.groups)

    with mock.patch.object(torch.nn.Conv1d, "forward", forward):
        expected = built(ParakeetCtc).run(CLIP)[0]["enc.out"]
    assert_option_matters(built(ParakeetCtc), expected, conv_context=context)


@pytest.mark.parametrize("ahead", [6, 1, 0])
def test_nemotron_with_other_chunks(built, ahead):
    reference, clip = built(Nemotron), babble(8)  # longer than the left context
    expected = reference.run(clip, num_lookahead_tokens=ahead)[0]["enc.out"]
    assert relative_error(encoded(reference, clip, span=attention_span("chunked_limited", 70, ahead)), expected) < 1e-4
    assert relative_error(encoded(reference, clip, span=attention_span("chunked_limited", -1, ahead)), expected) > 1e-3


@pytest.mark.parametrize(
    ("family", "ignored"),
    [
        (ParakeetCtc, {"input_scale": 1}),
        (ParakeetCtc, {"conv_layer_norm": True}),
        (Nemotron, {"span": None}),
        (Nemotron, {"conv_context": None}),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_references_notice_an_ignored_option(built, family, ignored):
    assert relative_error(encoded(built(family), **ignored), built(family).run(CLIP)[0]["enc.out"]) > 0.01


def test_nemotron_needs_its_causal_subsampling(built):
    assert tg.load(built(Nemotron).path)._family.weights.enc.pre_encode.out.weight.shape[1] == 17 * 32
    with pytest.raises(tg.GraphError):
        encoded(built(Nemotron), causal_subsampling=False)


@pytest.mark.parametrize("quant", ["f32", "q8_0"])
@pytest.mark.parametrize("latency", [1.12, 0.56, 0.16, 0.08])
@pytest.mark.parametrize("seed", range(3))
def test_nemotron_fed_in_any_blocks_gives_its_offline_tokens(built, quant, latency, seed):
    family, rng = tg.load(built(Nemotron).path, quant=quant)._family, np.random.default_rng(seed)
    clip = babble(rng.uniform(7, 8), seed)
    blocks = np.split(clip, np.sort(rng.integers(0, len(clip), [0, 5, 400][seed])))
    decoder = family.streaming_decoder(Options(), latency)
    streamed = [token for block in blocks for token in decoder.feed(block, last=block is blocks[-1])]
    family.config = replace(family.config, span=attention_span("chunked_limited", 70, round(latency / 0.08) - 1))
    offline = family.recognize([clip], Options())[0].tokens
    assert len(offline) > 5
    assert [token[:3] for token in streamed] == [token[:3] for token in offline]


def test_nemotron_streams_do_not_share_their_caches(built):
    family = tg.load(built(Nemotron).path)._family
    decoders, found = [family.streaming_decoder(Options(), None) for _ in range(2)], [[], []]
    for second in range(4):
        for seed, decoder in enumerate(decoders):
            found[seed] += decoder.feed(np.split(babble(4, seed), 4)[second], last=second == 3)
    assert found == [family.recognize([babble(4, seed)], Options())[0].tokens for seed in range(2)]
    with pytest.raises(tg.ModelError, match=r"choose from \[0.08, 0.16, 0.56, 1.12\]"):
        family.streaming_decoder(Options(), 0.3)


def test_parakeet_bounds_the_symbols_of_one_frame(built):
    family = tg.load(built(ParakeetTdt).path, quant="f32")._family
    bias = np.zeros(family.blank + 6)
    bias[[7, family.blank + 1]] = 1000  # always this token, and never move on
    family.weights._tensors["joint.out.bias"] = ggml.constant(bias)
    tokens = family.recognize([babble(0.4)], Options())[0].tokens
    assert [token.start for token in tokens] == [frame for frame in range(5) for _ in range(10)]


def test_a_longer_clip_leaves_a_shorter_ones_result_alone(built):
    model = tg.load(built(ParakeetTdt).path)
    before = run(model, babble(1))[0]["enc.out"]
    run(model, babble(20))
    np.testing.assert_array_equal(run(model, babble(1))[0]["enc.out"], before)
