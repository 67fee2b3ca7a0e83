from hypothesis import given
from hypothesis import strategies as st

from engine.core.characters import joined, named_pieces, named_prediction

CAT = [r"␣\xe7", r"\x8c", r"\xab"]


def test_each_piece_names_its_character():
    assert named_pieces(["a", *CAT]) == ["a", "␣猫(1/3)", "猫(2/3)", "猫(3/3)"]
    assert named_pieces([r"\xe7\x8c", r"\xab\xc3", r"\xa9s"]) == [
        "猫(1/2)",
        "猫(2/2)é(1/2)",
        "é(2/2)s",
    ]


def test_bytes_that_make_no_character_stay_bytes():
    labels = [r"\xab", "x", r"\xe7", r"\x8c", r"\n", r"\x1b"]
    assert named_pieces(labels) == labels


def test_a_prediction_is_named_only_where_its_character_is_known():
    labels = ["a", *CAT]
    assert named_prediction(labels, 0, r"␣\xe7") == "␣猫(1/3)"  # It is what comes next.
    assert named_prediction(labels, 0, r"␣\xe9") == r"␣\xe9"
    assert named_prediction(labels, 2, r"\xaa") == "猪(3/3)"  # It ends another character.


@given(st.text("aé猫😀 "), st.integers(1, 5))
def test_any_cut_of_a_text_joins_up_again(text, size):
    data = text.encode()
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    labels = [piece.decode(errors="backslashreplace").replace(" ", "␣") for piece in pieces]
    assert joined(labels) == text
    assert "\\" not in "".join(named_pieces(labels))
