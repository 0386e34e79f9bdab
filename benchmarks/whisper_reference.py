"""usage: whisper_reference.py CORPUS REPOSITORY OUT.json   transformers' greedy text for each clip under 30 s."""

import json
import sys
from pathlib import Path

import corpus
import torch
import transformers

BATCH = 8

folder, repository, output = sys.argv[1:]
processor = transformers.WhisperProcessor.from_pretrained(repository)
model = transformers.WhisperForConditionalGeneration.from_pretrained(repository, dtype=torch.float32)
clips = sorted((clip for clip in corpus.clips(folder, None) if clip["duration"] < 30), key=lambda c: c["duration"])
texts = {}
for start in range(0, len(clips), BATCH):
    batch = clips[start : start + BATCH]
    inputs = processor([corpus.samples(folder, clip) for clip in batch], sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():  # left to itself, generate() encodes twice
        tokens = model.generate(encoder_outputs=model.model.encoder(inputs.input_features), task="transcribe")
    decoded = processor.batch_decode(tokens, skip_special_tokens=True)
    texts |= {clip["audio"]: text.strip() for clip, text in zip(batch, decoded, strict=True)}
    Path(output).write_text(json.dumps(texts, indent=0))
