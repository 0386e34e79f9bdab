"""What the references for the generating families share."""

from contextlib import contextmanager

import tokenizers
import torch
import transformers
from transformers.initialization import no_init_weights

from .common import CONTROLS, PIECES, Taps, randomize

ANSWER = 21  # tokens, before the end
SYLLABLES = [piece.replace("▁", " ") for piece in PIECES[len(CONTROLS) :]]
PHRASES = [
    "system\nuser\nassistant\nYou are a helpful assistant. USER: ASSISTANT: Keywords: Kowloon, O'Neil, 2512.\n",
    "can you transcribe the speech into a written format?\n translate the speech to German.",
    "请结合上下文信息，更加准确地完成语音转写任务。\n\n\n**上下文信息：**\n\n\n热词列表：[]\n语音转写成英文 /sil",  # noqa: RUF001
]


@contextmanager
def building(full_size):
    """A full-size model is made in bf16, to fit in memory. It can be saved, but not run."""
    torch.set_default_dtype(torch.bfloat16 if full_size else torch.float32)
    try:
        with no_init_weights():
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def random_model(kind, *arguments, full_size, **options):
    with building(full_size):
        return randomize(kind(*arguments, **options))


def byte_tokenizer(path, pattern, controls, size=0):
    """Trained on the words of the prompts, so that they are split and merged as a real one would."""
    tokenizer, steps = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    splitting = steps.Split(tokenizers.Regex(pattern), "isolated"), steps.ByteLevel(False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = steps.Sequence([*splitting]), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=steps.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([*PHRASES, *SYLLABLES], trainer)
    tokenizer.add_special_tokens(controls)
    tokenizer.add_tokens([f"<w{i}>" for i in range(size - tokenizer.get_vocab_size())])
    tokenizer.save(str(path / "tokenizer.json"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=controls[0])


@torch.no_grad()
def teach_to_end(embedding, head, writers, readers, last_writer, words, end, loudness=1.0):
    """Random weights would repeat one token for ever. So the first channels count the tokens so far.

    Each of `words` belongs to one place in the answer, and the last layer moves the count on. Which of a place's words
    comes is still up to all the other weights, and to the audio.
    """
    counter, width = slice(ANSWER + 2), embedding.shape[1]
    places = torch.zeros(len(embedding), dtype=torch.long)
    places[words], places[end] = 1 + torch.arange(len(words)) % ANSWER, ANSWER + 1
    for table in dict.fromkeys([embedding, head]):
        table *= 0.3 * width**0.5
        table[:, counter] = 0.5 * width**0.5 * torch.eye(ANSWER + 2)[places]
    for layer in writers:
        layer.weight[counter] = 0
        if layer.bias is not None:
            layer.bias[counter] = 0
    for layer in readers:
        layer.weight[counter] = torch.eye(ANSWER + 2, width)
        if layer.bias is not None:
            layer.bias[counter] = 0
    last_writer.weight[:, counter] = 0
    last_writer.weight[1 : ANSWER + 2, : ANSWER + 1] = loudness * torch.eye(ANSWER + 1)


def teach_language_model(model, head, tokenizer, end, loudness):
    mlp, words = model.layers[-1].mlp, [token for word in SYLLABLES for token in tokenizer.encode(word)]
    writers = [part for layer in model.layers for part in (layer.self_attn.o_proj, layer.mlp.down_proj)]
    readers = [mlp.gate_proj, mlp.up_proj]
    teach_to_end(model.embed_tokens.weight, head.weight, writers, readers, mlp.down_proj, words, end, loudness)


class Generating:
    """`run` leaves its `prompt` and the `logits` of every step. The decoder's taps are those of the last."""

    def generate(self, model, layers, end, **inputs):
        with Taps() as taps:
            for index, layer in enumerate(layers):
                taps.after(layer, f"dec.blocks.{index}.out")
            settings = {"eos_token_id": end, "pad_token_id": end, "max_new_tokens": 2 * ANSWER, "do_sample": False}
            output = model.generate(**inputs, **settings, output_logits=True, return_dict_in_generate=True)
        self.logits = torch.cat(output.logits).numpy()
        return taps | {"logits": self.logits[None, -1:]}, self.logits.argmax(1)[:-1].tolist()
