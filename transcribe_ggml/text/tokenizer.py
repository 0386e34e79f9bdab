"""A model's tokens as the bytes that they stand for, and their form in a GGUF file."""

import re
from collections.abc import Container, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

NORMAL, CONTROL, BYTE = 1, 3, 6  # GGUF's token types
CONTROL_PIECE = re.compile(r"<\|.*\|>|<(unk|pad|blank|/?s)>")
BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
LONGEST_TOKEN = 16  # characters, but for a few
WORD = re.compile(r"'(?:s|t|re|ve|m|ll|d)| ?[^\W\d_]{1,64}| ?\d{1,64}| ?(?:[^\s\w]|_){1,64}|\s")

# Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100.
UNPRINTABLE = [*range(33), *range(127, 161), 173]
FROM_BYTE_LEVEL = {256 + index: byte for index, byte in enumerate(UNPRINTABLE)}


class Tokenizer:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.pieces: list[str] = metadata["tokenizer.ggml.tokens"]
        self.types: list[int] = metadata.get("tokenizer.ggml.token_type") or [NORMAL] * len(self.pieces)
        self.byte_level = metadata["tokenizer.ggml.model"] == "gpt2"
        self._matched: tuple[str, list[int]] = "", []
        if len(self.types) != len(self.pieces) or not all(isinstance(piece, str) for piece in self.pieces):
            raise ValueError("its tokens do not match their types")

    def require(self, count: int) -> None:
        if len(self.pieces) < count:
            raise ValueError(f"it has {len(self.pieces)} tokens for {count} outputs")

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """Where a byte has both a piece and a fallback token, the piece."""
        ranked = sorted(range(len(self.pieces)), key=lambda token: (self.types[token] != BYTE, -token))
        return {self.spelling(token): token for token in ranked}

    def encode(self, text: str) -> tuple[int, ...]:
        """Byte-pair encoding, where earlier tokens merge first. Empty if the text cannot be spelled. No text gives a
        control token."""
        parts = [character.encode() for character in text]
        parts = [
            piece for part in parts for piece in ([part] if part in self.ids else [bytes([byte]) for byte in part])
        ]
        while merges := [(self.ids[a + b], i) for i, (a, b) in enumerate(pairwise(parts)) if a + b in self.ids]:
            _, i = min(merges)
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
        return tuple(self.ids[part] for part in parts) if all(part in self.ids for part in parts) else ()

    def encode_text(self, text: str, most: int) -> list[int]:
        """The last `most` tokens of any text, with none across two words."""
        words = WORD.findall(text[-LONGEST_TOKEN * most :].encode(errors="replace").decode())
        return [token for word in words for token in self.encode(word)][-most:]

    def matching(self, pattern: str | None) -> list[int]:
        """The tokens whose whole text matches a regular expression."""
        if not pattern:
            return []
        if (matched := self._matched)[0] != pattern:
            matches = re.compile(pattern).fullmatch
            texts = ((text.decode(errors="replace"), token) for text, token in self.ids.items() if text)
            matched = self._matched = pattern, sorted(token for text, token in texts if matches(text))
        return matched[1]

    def spelling(self, token: int) -> bytes:
        """UTF-8, perhaps part of a character, with a leading space where a word starts. Empty for a control token."""
        piece = self.pieces[token]
        if self.types[token] == CONTROL or CONTROL_PIECE.fullmatch(piece):
            return b""
        if self.byte_level:
            return piece.translate(FROM_BYTE_LEVEL).encode("latin-1", "ignore")
        return bytes.fromhex(piece[3:5]) if BYTE_PIECE.fullmatch(piece) else piece.replace("▁", " ").encode()


def describe_pieces(model: str, pieces: list[str], controls: Container[str]) -> dict[str, Any]:
    types = [BYTE if BYTE_PIECE.fullmatch(piece) else CONTROL if piece in controls else NORMAL for piece in pieces]
    return {"tokenizer.ggml.model": model, "tokenizer.ggml.tokens": pieces, "tokenizer.ggml.token_type": types}


def describe_tokenizer(tokenizer: Mapping[str, Any]) -> dict[str, Any]:
    """GGUF metadata from the contents of a BPE `tokenizer.json`."""
    added = tokenizer["added_tokens"]
    by_id = {index: piece for piece, index in tokenizer["model"]["vocab"].items()}
    by_id |= {token["id"]: token["content"] for token in added}
    model = "gpt2" if tokenizer["decoder"]["type"] == "ByteLevel" else "bpe"
    special = {token["content"] for token in added if token["special"]}
    return describe_pieces(model, [by_id[index] for index in range(len(by_id))], special)


def describe_sentencepiece(proto: bytes, *extra_controls: str) -> dict[str, Any]:
    """GGUF metadata from the contents of a SentencePiece `.model` file."""
    from sentencepiece import SentencePieceProcessor

    try:
        model = SentencePieceProcessor(model_proto=proto)
    except RuntimeError as error:
        raise ValueError("its tokenizer is damaged") from error
    pieces = [*map(model.id_to_piece, range(len(model))), *extra_controls]
    controls = {p for i, p in enumerate(pieces) if i >= len(model) or model.is_control(i) or CONTROL_PIECE.fullmatch(p)}
    return describe_pieces("bpe", pieces, controls)
