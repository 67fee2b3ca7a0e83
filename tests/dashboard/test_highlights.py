from dashboard.widgets import highlights


def test_a_split_character_is_joined_and_markup_stays_text(monkeypatch):
    drawn = []
    monkeypatch.setattr(highlights.st, "html", drawn.append)
    tokens = [r"\xab", "<b>", r"␣\xe7", r"\x8c", r"\xab", "x", r"\xe7"]
    highlights.highlighted([("<i>", tokens, [0, 0, 0, 1, 0, 0, 0])])
    shaded = highlights.TOKEN.format(highlights.FULL_SHADE, "猫")
    assert drawn == [highlights.LINE.format("&lt;i&gt;", rf"\xab&lt;b&gt; {shaded}x\xe7")]
