"""A model's tokens as the bytes that they stand for, and their form in a GGUF file."""

import re
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import tokenizers

NORMAL, CONTROL, BYTE = 1, 3, 6  # GGUF's token types
CONTROL_PIECE = re.compile(r"<\|.*\|>|<(unk|pad|blank|/?s)>")
BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
LONGEST_TOKEN = 16  # characters, but for a few
# How a byte-level tokenizer splits text before merging, by GGUF's name. GPT-2's way is the default.
LETTERS, SYMBOLS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+", r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
SPLITS = {
    "qwen2": rf"{LETTERS}|\p{{N}}|{SYMBOLS}[\r\n]*|{SPACES}",
    "granite": rf"{LETTERS}|\p{{N}}{{1,3}}|{SYMBOLS}|{SPACES}",
}

# Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100.
UNPRINTABLE = [*range(33), *range(127, 161), 173]
FROM_BYTE_LEVEL = {256 + index: byte for index, byte in enumerate(UNPRINTABLE)}


class Tokenizer:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.pieces: list[str] = metadata["tokenizer.ggml.tokens"]
        self.types: list[int] = metadata.get("tokenizer.ggml.token_type") or [NORMAL] * len(self.pieces)
        self.byte_level = metadata["tokenizer.ggml.model"] == "gpt2"
        self._metadata = metadata
        self._matched: tuple[str, list[int]] = "", []
        if len(self.types) != len(self.pieces) or not all(isinstance(piece, str) for piece in self.pieces):
            raise ValueError("its tokens do not match their types")

    def require(self, count: int) -> None:
        if len(self.pieces) < count:
            raise ValueError(f"it has {len(self.pieces)} tokens for {count} outputs")

    def named(self, *pieces: str) -> list[int]:
        """Control tokens, which no text gives."""
        try:
            return [self._controls[piece] for piece in pieces]
        except KeyError as error:
            raise ValueError(f"it has no token {error}") from None

    @cached_property
    def _controls(self) -> dict[str, int]:
        return {piece: token for token, piece in enumerate(self.pieces) if piece.startswith("<")}

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """Where a byte has both a piece and a fallback token, the piece."""
        ranked = sorted(range(len(self.pieces)), key=lambda token: (self.types[token] != BYTE, -token))
        return {self.token_bytes(token): token for token in ranked}

    @cached_property
    def _encoder(self) -> tokenizers.Tokenizer:
        """It lacks the control tokens, so that no text gives one."""
        from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

        ids = {piece: token for token, piece in enumerate(self.pieces) if not self.is_control(token)}
        if stored := self._metadata.get("tokenizer.ggml.merges"):
            merges = [(a, b) for a, b in (pair.split(" ") for pair in stored) if a in ids and b in ids and a + b in ids]
        else:  # as in tiktoken and SentencePiece, the earlier token merges first
            merges = [(x[:i], x[i:]) for x in ids for i in range(1, len(x)) if x[:i] in ids and x[i:] in ids]
        encoder = Tokenizer(models.BPE(ids, merges, byte_fallback=not self.byte_level))
        if self.byte_level:
            split = SPLITS.get(self._metadata.get("tokenizer.ggml.pre", ""))
            steps = [pre_tokenizers.Split(Regex(split), "isolated")] if split else []
            encoder.pre_tokenizer = pre_tokenizers.Sequence(
                [*steps, pre_tokenizers.ByteLevel(False, use_regex=not split)]
            )
        else:
            encoder.normalizer = normalizers.Replace(" ", "▁")
        return encoder

    def encode(self, text: str) -> tuple[int, ...]:
        """Empty if the tokens cannot give all of the text."""
        tokens = self.encode_text(text)
        return tuple(tokens) if b"".join(map(self.token_bytes, tokens)) == text.encode(errors="replace") else ()

    def encode_text(self, text: str, most: int = 1 << 20) -> list[int]:
        """The last `most` tokens of any text, without the characters that no token has."""
        tail = text[-LONGEST_TOKEN * most :].encode(errors="replace").decode()
        return list(self._encoder.encode(tail).ids[-most:])

    def matching(self, pattern: str | None) -> list[int]:
        """The tokens whose whole text matches a regular expression."""
        if not pattern:
            return []
        if (matched := self._matched)[0] != pattern:
            matches = re.compile(pattern).fullmatch
            texts = ((text.decode(errors="replace"), token) for text, token in self.ids.items() if text)
            matched = self._matched = pattern, sorted(token for text, token in texts if matches(text))
        return matched[1]

    def is_control(self, token: int) -> bool:
        return self.types[token] == CONTROL or bool(CONTROL_PIECE.fullmatch(self.pieces[token]))

    def token_bytes(self, token: int) -> bytes:
        """UTF-8, perhaps part of a character, with a leading space where a word starts. Empty for a control token."""
        piece = self.pieces[token]
        if self.is_control(token):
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


def describe_language_tokenizer(tokenizer: Mapping[str, Any], classes: int, splitting: str) -> dict[str, Any]:
    """With the merges that transcribe.cpp encodes by, and a token for every output of a head that was rounded up."""
    pieces = describe_tokenizer(tokenizer)["tokenizer.ggml.tokens"]
    unused = [f"<|unused_{token}|>" for token in range(len(pieces), classes)]
    controls = {*unused, *(token["content"] for token in tokenizer["added_tokens"])}
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    encoding = {"tokenizer.ggml.merges": merges, "tokenizer.ggml.pre": splitting}
    return describe_pieces("gpt2", pieces + unused, controls) | encoding


def describe_sentencepiece(*protos: bytes, extra_controls: Sequence[str] = ()) -> dict[str, Any]:
    """GGUF metadata from the contents of SentencePiece `.model` files, whose tokens follow one another."""
    from sentencepiece import SentencePieceProcessor

    try:
        models = [SentencePieceProcessor(model_proto=proto) for proto in protos]
    except RuntimeError as error:
        raise ValueError("its tokenizer is damaged") from error
    tokens = [(model.id_to_piece(i), model.is_control(i)) for model in models for i in range(len(model))]
    controls = {piece for piece, is_control in tokens if is_control or CONTROL_PIECE.fullmatch(piece)}
    return describe_pieces("bpe", [*(piece for piece, _ in tokens), *extra_controls], {*controls, *extra_controls})
