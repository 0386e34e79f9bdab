"""Languages' codes and English names, and the language of a text."""

from collections.abc import Collection

CLD2_CODES = {"iw": "he", "zh-Hant": "zh"}  # where they differ from ours
# CLD2 takes a few misspelled words of a language for its close relative.
RELATIVES = {
    "gl": "pt", "ca": "es", "oc": "fr", "co": "it", "sco": "en", "lb": "de", "af": "nl", "no": "da", "nn": "da",
    "bs": "hr", "sr": "hr", "mk": "bg", "be": "ru",
}  # fmt: skip
LEAST_ENGLISH_SCORE = 570  # CLD2 takes gibberish in Latin letters for English; real English scores over 1,000

# In the order of Whisper's tokens.
LANGUAGE_NAMES = {
    "en": "english", "zh": "chinese", "de": "german", "es": "spanish", "ru": "russian", "ko": "korean",
    "fr": "french", "ja": "japanese", "pt": "portuguese", "tr": "turkish", "pl": "polish", "ca": "catalan",
    "nl": "dutch", "ar": "arabic", "sv": "swedish", "it": "italian", "id": "indonesian", "hi": "hindi",
    "fi": "finnish", "vi": "vietnamese", "he": "hebrew", "uk": "ukrainian", "el": "greek", "ms": "malay",
    "cs": "czech", "ro": "romanian", "da": "danish", "hu": "hungarian", "ta": "tamil", "no": "norwegian",
    "th": "thai", "ur": "urdu", "hr": "croatian", "bg": "bulgarian", "lt": "lithuanian", "la": "latin", "mi": "maori",
    "ml": "malayalam", "cy": "welsh", "sk": "slovak", "te": "telugu", "fa": "persian", "lv": "latvian",
    "bn": "bengali", "sr": "serbian", "az": "azerbaijani", "sl": "slovenian", "kn": "kannada", "et": "estonian",
    "mk": "macedonian", "br": "breton", "eu": "basque", "is": "icelandic", "hy": "armenian", "ne": "nepali",
    "mn": "mongolian", "bs": "bosnian", "kk": "kazakh", "sq": "albanian", "sw": "swahili", "gl": "galician",
    "mr": "marathi", "pa": "punjabi", "si": "sinhala", "km": "khmer", "sn": "shona", "yo": "yoruba", "so": "somali",
    "af": "afrikaans", "oc": "occitan", "ka": "georgian", "be": "belarusian", "tg": "tajik", "sd": "sindhi",
    "gu": "gujarati", "am": "amharic", "yi": "yiddish", "lo": "lao", "uz": "uzbek", "fo": "faroese",
    "ht": "haitian creole", "ps": "pashto", "tk": "turkmen", "nn": "nynorsk", "mt": "maltese", "sa": "sanskrit",
    "lb": "luxembourgish", "my": "myanmar", "bo": "tibetan", "tl": "tagalog", "mg": "malagasy", "as": "assamese",
    "tt": "tatar", "haw": "hawaiian", "ln": "lingala", "ha": "hausa", "ba": "bashkir", "jw": "javanese",
    "su": "sundanese", "yue": "cantonese",
}  # fmt: skip


def language_code(language: str) -> str:
    """From an English name, or a code such as "de", "DE" or "de-AT"."""
    name = language.strip().lower().replace("_", "-").partition("-")[0] or "auto"
    return next((code for code, english in LANGUAGE_NAMES.items() if english == name), name)


def text_language(text: str, among: Collection[str], hint: str | None = None) -> str | None:
    """None where the text is too short to tell, or not `among` those, if any. `hint` decides close calls."""
    import pycld2

    printable = "".join(filter(str.isprintable, text))  # it refuses control characters
    hints = {"hintLanguage": hint} if hint in dict(pycld2.LANGUAGES).values() else {}
    is_reliable, _, ((_, code, _, score), *_) = pycld2.detect(printable, isPlainText=True, **hints)
    code = CLD2_CODES.get(code, code)
    is_reliable &= code != "en" or score >= LEAST_ENGLISH_SCORE
    known = (x for x in (code, RELATIVES.get(code)) if x in (among or LANGUAGE_NAMES))
    return next(known, None) if is_reliable else None
