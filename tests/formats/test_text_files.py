import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphcore.formats.errors import FormatError
from graphcore.formats.text_files import encoding_of, read_text

GERMAN = "Die Größe der Äpfel hängt vom Wetter ab, und für süße Früchte braucht es Sonne.\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.txt").write_bytes(content)
        return read_text(tmp_path / "t.txt")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((GERMAN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        ("Москва является столицей и крупнейшим городом страны.\n", "cp1251"),
        ("日本語の文字コードを正しく読めるかどうかを確認します。\n", "cp932"),
        ("BMI,age\n", "utf-8"),
        ("# coding: cp1252\né\n", "utf-8"),
        ("\x1b[32mpassed\x1b[0m\n", "utf-8"),
        ("", "utf-8"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_reads_what_editors_save(read, text, encoding, newline):
    assert read(text.replace("\n", newline).encode(encoding)) == text


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff")))
def test_utf8_is_never_taken_for_anything_else(text):
    assert text.encode().decode(encoding_of(text.encode())) == text


def test_an_accent_may_come_late(read):
    assert read(("1,2\n" * 100_000 + "é").encode()).endswith("2\né")


def test_binary_data_and_cut_text_are_named(read):
    with pytest.raises(FormatError, match="is not a text file: it holds binary data"):
        read(bytes(range(256)))
    with pytest.raises(FormatError, match="is damaged utf-8 text"):
        read("äöü".encode()[:-1])
