"""Tokens as text that a person can read in one cell."""

from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


def token_label(tokenizer: Any, token: int) -> str:
    r"""A space is shown as ␣, a newline as \n, and part of a UTF-8 character as \xNN."""
    piece = tokenizer.convert_ids_to_tokens(token)
    if piece is None:  # An embedding row that is no token.
        return f"<row {token}>"
    text = tokenizer.decode([token], clean_up_tokenization_spaces=False)
    if piece.startswith("▁"):
        text = piece.replace("▁", " ")
    elif "\ufffd" in text and piece.startswith("<0x"):
        text = f"\\x{piece[3:5].lower()}"
    elif "\ufffd" in text and all(character in BYTE_OF for character in piece):
        text = bytes(BYTE_OF[character] for character in piece).decode(errors="backslashreplace")
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text).replace(" ", "␣")
