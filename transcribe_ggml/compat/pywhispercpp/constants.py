"""pywhispercpp's names for models and parameters."""

from typing import Any

import platformdirs

from ...audio import SAMPLE_RATE

WHISPER_SAMPLE_RATE = SAMPLE_RATE
MODELS_DIR = platformdirs.user_data_path("pywhispercpp") / "models"  # where it has left its downloads

_QUANTS = {
    **dict.fromkeys(("tiny", "tiny.en", "base", "base.en", "small", "small.en"), ("", "-q5_1", "-q8_0")),
    **dict.fromkeys(("medium", "medium.en", "large-v2", "large-v3-turbo"), ("", "-q5_0", "-q8_0")),
    "large-v1": ("",),
    "large-v3": ("", "-q5_0"),
}
AVAILABLE_MODELS = sorted(size + quant for size, quants in _QUANTS.items() for quant in quants)

DEFAULTS: dict[str, Any] = {
    "n_threads": 0, "n_max_text_ctx": 16384, "offset_ms": 0, "duration_ms": 0, "translate": False, "no_context": True,
    "no_timestamps": False, "single_segment": False, "print_special": False, "print_progress": True,
    "print_realtime": False, "print_timestamps": True, "token_timestamps": False, "thold_pt": 0.01,
    "thold_ptsum": 0.01, "max_len": 0, "split_on_word": False, "max_tokens": 0, "debug_mode": False, "audio_ctx": 0,
    "tdrz_enable": False, "initial_prompt": "", "prompt_tokens": (), "prompt_n_tokens": 0,
    "carry_initial_prompt": False, "language": "en", "detect_language": False, "suppress_blank": True,
    "suppress_nst": False, "suppress_regex": "", "temperature": 0.0, "max_initial_ts": 1.0, "length_penalty": -1.0,
    "temperature_inc": 0.2, "entropy_thold": 2.4, "logprob_thold": -1.0, "no_speech_thold": 0.6,
    "greedy": {"best_of": 5}, "beam_search": {"beam_size": -1, "patience": -1.0}, "vad": False, "vad_model_path": "",
}  # fmt: skip
PARAMS_SCHEMA = {name: {"type": type(default), "default": default} for name, default in DEFAULTS.items()}
