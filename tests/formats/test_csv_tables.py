import re

import numpy as np
import pytest

from graphcore import TensorSpec
from graphcore.formats import csv_tables
from graphcore.formats.csv_tables import Dialect, read_csv
from graphcore.formats.errors import FormatError


@pytest.fixture
def told():
    return []


@pytest.fixture
def read(tmp_path, told):
    def read(text, shape=("n", "m"), dtype="float64", columns=(), **dialect):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        spec = TensorSpec(shape, dtype)
        return read_csv(path, spec, Dialect(**dialect), columns, told.append).tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4000.25",
        "a,b\r\n1.5,-2\r\n\r\n3,4000.25\r\n,\r\n",
        "a,b\r1.5,-2\r3,4000.25\r",
        "\ufeffa;b\n1,5;-2\n3;4.000,25\n",
        "Results; run 7, 2024\n\na\tb\n1,5\t\u22122\n3\t4\u00a0000,25\n",
        "Results,\n,\na,b\nm,kg\n1.5,-2\n3,4000.25\n",
        'sep=,\n"a","b"\n"1,5","-2"\n"3","4000,25"\n',
        'a, b,\n1.5, -2,\n3, "4,000.25",\n',
        "# a b\n 1.5e0  -2\n 3  4.00025E+03\n",
        ",a,b\n0,1.5,-2\n1,3,4000.25\n",
        ",0,1\n0,1.5,-2\n1,3,4000.25\n",
        '"Results",""\n"",""\n"a","b"\n"1.5","-2"\n"3","4000.25"\n',
        ";;\n;a;b\n;1.5;-2\n;3;4'000.25\n",
        "Größe;b\n1,5;-2\n3;4000,25\n".encode("cp1252"),
        "a\tb\n1.5\t-2\n3\t4000.25\n".encode("utf-16"),
        "a\tb\n1.5\t-2\n3\t4000.25\n".encode("utf-16-le"),
        "a;b\n1,5;-2\n3;4\u00a0000,25\n".encode("cp1252"),
        "```csv\na,b\n1.5,-2\n3,4000.25\n```\n",
        "sep=;\n1.5;-2\n3;4000.25\n",
        '"a\n(m)",b\n1.5,-2\n3,4000.25\n',
        "Report, May, draft\n\n,a,b\n0,1.5,-2\n1,3,4000.25\n",
        "Rate,1000,\n,,\n,1.5,-2\n,3,4000.25\n",
        "Results of my run\n1.5 -2 \n# paused\n3 4000.25 \n",
    ],
)
def test_reads_what_people_save(read, text):
    assert read(text) == [[1.5, -2], [3, 4000.25]]


def test_the_input_decides_the_shape_and_the_dtype(read):
    assert read("1\n2\n3", ("n",)) == read("1,2,3", ("n",)) == [1, 2, 3]
    assert read("size\n7", ()) == 7
    assert read("1,2,3,4", ("n", 2, 2)) == [[[1, 2], [3, 4]]]
    assert read("1,5\n2,5", ("n", 2)) == read("1,5\n2,5", dtype="int8") == [[1, 5], [2, 5]]
    assert read("x\n1,5\n2,5", ("n",)) == read("1,5\n2,5", decimal=",", shape=("n",)) == [1.5, 2.5]
    assert read(f"{2**63 - 1}\n3.0\n1e3", ("n",), "int64") == [2**63 - 1, 3, 1000]
    assert read("65519\ninf", ("n",), "float16") == [65504, np.inf]
    assert read("TRUE,false,1", ("n",), "bool") == [True, False, True]
    np.testing.assert_equal(read("NaN,-inf,-0", ("n",)), [np.nan, -np.inf, -0.0])


def test_options_settle_what_is_ambiguous(read):
    assert read("1,5\n2,5", delimiter=",") == [[1, 5], [2, 5]]
    assert read("1.234;2", decimal=".") == [[1.234, 2]]
    assert read("1.234;2", decimal=",") == [[1234, 2]]
    assert read("2024\na,b\n1,2\n", header=True) == [[1, 2]]
    assert read("a,b\n-,-\n1,2\n", header=True) == [[1, 2]]
    assert read("1 234\n2 345\n", ("n",), delimiter=";") == [1234, 2345]
    assert read("Title\nSales 2024\n7", header=True) == read("Run 3\nSales\n7") == [[7]]
    assert read("0,1\n0.5,1.5", header=True) == [[0.5, 1.5]]
    assert read("Title\nid,2024\n0.5,1.5", header=True) == [[0.5, 1.5]]
    assert read("0,1\n0.5,1.5", header=False) == [[0, 1], [0.5, 1.5]]
    assert read("title\nname,a,b\ncat,1,2", columns=["b", "a"]) == [[2, 1]]
    assert read("name,a,b\n,kg,m\ncat,1,2", columns=["b", "a"], header=True) == [[2, 1]]
    assert read("name,a,b\n,-,\ncat,1,2", columns=["b", "a"], header=True) == [[2, 1]]
    gaps = read("1,2,\n3,4,5\n6,7,\n", empty="nan")
    np.testing.assert_equal(gaps, [[1, 2, np.nan], [3, 4, 5], [6, 7, np.nan]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,5\n2,5", {}, "'1,5' may be two columns, or one number with a decimal comma"),
        ("1,5\n2,5", {"shape": ("n",)}, "'1,5' may be two columns"),
        ("1;2\n1,234;5", {}, "t.csv:2: the mark in '1,234' may be for decimals or for thousands"),
        ("1.234;5", {}, "the mark in '1.234' may be"),
        ("0,1\n0.5,1.5", {}, "t.csv:1: this row may be data or a header"),
        ("1,5;2\n2.5;3", {}, "t.csv:2: column 1 holds '2.5', but the file's decimal mark is ','"),
        ("1.O,2\n3.5,4", {}, "t.csv:1: column 1 holds '1.O', which is not a number"),
        ("x\nabout 1.5\n3", {}, "t.csv:2: this row may be data or a header"),
        ("x\n\uff11\n3", {}, "t.csv:2: column 1 holds '\uff11'"),
        ("NA\n3", {}, "t.csv:1: column 1 holds 'NA'"),
        ("1\n#N/A\n3", {}, "t.csv:2: column 1 holds '#N/A'"),
        ('x\n1\n""\n3\n', {}, "t.csv:3: the row is empty"),
        ('x\n""\n3\n', {}, "t.csv:2: the row is empty"),
        ('x\n""\n3\n', {"header": True}, "t.csv:2: the row is empty"),
        ('x\n1\n""\n', {"columns": ["x"]}, "t.csv:3: the row is empty"),
        ("2024\na,b\n1,2\n", {}, "if this row names the columns, give --header"),
        ("1 234\n2 345\n", {"shape": ("n",)}, "mark thousands, give --delimiter ';'"),
        ("1;2\n3\n4;5", {}, "t.csv:2: it is 1 wide, and the table 2"),
        ("1e50", {"dtype": "float32"}, "holds '1e50', which does not fit in float32"),
        ("-65520", {"dtype": "float16"}, "does not fit in float16"),
        ("1e999", {}, "does not fit in float64"),
        ("1.5,\n3,4", {}, "t.csv:1: column 2 is empty"),
        ("a,b\n1,2\n\n3,4,5", {}, "t.csv:4: it is 3 wide, and the table 2"),
        ("a,b\n1,2\nTotal,3", {}, "t.csv:3: this row is a total"),
        ("a,b\n1,2\nMean,3", {}, "t.csv:3: column 1 holds 'Mean'"),
        ("id,a,b\nx,1,2\nTotal,1,", {"columns": ["a", "b"]}, "t.csv:3: this row is a total"),
        ("id,a\n,kg\nx,1", {"columns": ["a"]}, "--header skips names and units"),
        ("1.5", {"dtype": "int32"}, "holds '1.5', which does not fit in int32"),
        ("1e999999999", {"dtype": "int64"}, "does not fit in int64"),
        ("1,2,3", {"shape": ("n", 2)}, "a table of the shape (1, 3) does not fit f64[n, 2]"),
        ("a,b\n1,2", {"columns": ["c"]}, "no row names the columns 'c'"),
        ('1,"2', {}, "it is not CSV"),
        ("a,b\n", {}, "it holds no numbers"),
        ("", {}, "it holds no numbers"),
        (b"PK\x03\x04\0", {}, "is not a text file"),
    ],
)
def test_names_the_cause(read, text, options, message):
    with pytest.raises(FormatError, match=re.escape(message)):
        read(text, **options)


GAP = "the row is empty; give --empty nan if its values are missing, or else --empty skip"


@pytest.mark.parametrize(
    ("text", "at", "line"),
    [
        ("a,b\n1.5,2.5\n,\n3.5,4.5\n", 1, 3),
        ("a;b\r\n1,5;2,5\r\n;\r\n3,5;4,5\r\n", 1, 3),
        ("a\tb\n1.5\t2.5\n\t\n3.5\t4.5\n", 1, 3),
        ("a,b\n,\n1.5,2.5\n3.5,4.5\n", 0, 2),
        (",\n1.5,2.5\n3.5,4.5\n", 0, 1),
        ("a\n1.5\n\n3.5\n", 1, 3),
        ("a\n\n1.5\n3.5\n", 0, 2),
    ],
)
def test_an_empty_row_is_not_dropped_unasked(read, text, at, line):
    with pytest.raises(FormatError, match=f"t.csv:{line}: {GAP}"):
        read(text)
    rows = read(text, empty="skip")
    assert [row[0] for row in rows] == [1.5, 3.5]
    np.testing.assert_equal(read(text, empty="nan"), np.insert(rows, at, np.nan, axis=0).tolist())


@pytest.mark.parametrize(
    ("text", "empty", "said"),
    [
        ("id,b\n1,2.5\n2,3.5\n,\n", 1, "t.csv:4: skipped 1 empty row at the end; give --empty nan"),
        ("id,b\n1.0,2.5\n2.0,3.5\n,\n", 1, "t.csv:4: skipped 1 empty row "),
        ("1;2,5\r\n2;3,5\r\n;\r\n;\r\n\r\n", 2, "t.csv:3: skipped 2 empty rows "),
        ('"1","2.5"\n"2","3.5"\n"",""\n', 1, "t.csv:3: skipped 1 empty row "),
    ],
)
def test_empty_rows_at_the_end_are_skipped_aloud(read, told, text, empty, said):
    rows = [[1, 2.5], [2, 3.5]]
    assert read(text, empty="skip") == rows
    np.testing.assert_equal(read(text, empty="nan"), rows + [[np.nan, np.nan]] * empty)
    assert not told
    assert read(text) == rows
    [line] = told
    assert said in line


def test_a_zero_above_integers_is_read_aloud(read, told):
    """It may be the first label, or the name that pandas gives a Series."""
    assert read("0\n3\n1\n", ("n",), header=True) == [3, 1]
    assert read("0\n3\n1\n", ("n",), header=False) == read("y\n0\n3\n1\n\n", ("n",)) == [0, 3, 1]
    assert read("0\n", ()) == 0
    assert not told
    assert read("0\r\n3\r\n1\r\n", ("n",)) == [0, 3, 1]
    [line] = told
    assert "t.csv:1: read this 0 as a value; give --header" in line


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,2,3\n,,\n4,5,6\n", {"dtype": "int32"}, f"t.csv:2: {GAP}"),
        ("a,b\nx,1\n,\ny,2\n", {"columns": ["b"]}, f"t.csv:3: {GAP}"),
        ("a,b,c\nNA,2,\n4,5,6\n", {}, "t.csv:2: column 1 holds 'NA'"),
        ("a,b\n?,?\n4,5\n", {}, "t.csv:2: column 1 holds '?'"),
        ("a,b\nNA,NA\n4,5\n", {"header": True}, "t.csv:2: column 1 holds 'NA'"),
        ("about 1.5\n3\n", {}, "t.csv:1: this row may be data or a header"),
        ("0,1,2\n7,8,9\n", {}, "t.csv:1: this row may be data or a header"),
        ("0\n1.5\n2.5\n", {}, "t.csv:1: this row may be data or a header"),
        ("a,b,c\n1,2,\n3,4,\n", {}, "t.csv:2: column 3 is empty"),
        ("id,a\nx,1\n#7,2\n", {"columns": ["a"]}, "t.csv:3: this line may be a comment or a row"),
        ("a,b,c\n1,2,3\n4,6\n", {"columns": ["b"]}, "t.csv:3: it is 2 wide"),
        ('id,a\n"x,1\ny,2\n"z",3\n', {"columns": ["a"]}, "it is not CSV"),
        ("id,a\nx,1\ny,2\nTotal,3\n", {"columns": ["a"]}, "t.csv:4: this row is a total"),
        ("1,2,\n3,4,5\n6,7,\n", {}, "t.csv:1: column 3 is empty"),
        ("id,a\nx,NA\ny,2\n", {"columns": ["a"], "header": True}, "t.csv:2: column 2 holds 'NA'"),
        ("id,a\n7,kg\n8,2\n", {"columns": ["a"], "header": True}, "t.csv:2: column 2 holds 'kg'"),
        ("2\n1\n", {"dtype": "bool"}, "holds '2', which does not fit in bool"),
        ("300\n1\n", {"dtype": "int8"}, "holds '300', which does not fit in int8"),
    ],
)
def test_no_value_is_lost_or_made_up(read, text, options, message):
    with pytest.raises(FormatError, match=re.escape(message)):
        read(text, **options)


def test_what_only_looks_like_a_comment_or_an_index_is_read(read):
    tickets = "id,a\nx,1\n#7,2\n"
    assert read(tickets, columns=["a"], comments=False) == [[1], [2]]
    assert read(tickets, columns=["a"], comments=True) == [[1]]
    assert read("step,a\n,kg\n0,5\n1,6\n") == [[0, 5], [1, 6]]
    assert read('id,A\n"x\n\ny",1\nz,2\n', columns=["a"]) == [[1], [2]]
    assert read(";0\n;5\n") == [[0], [5]]
    assert read("a,A\n1,2\n", columns=["A"]) == [[2]]


@pytest.mark.parametrize("other", ["1", "1.0"])
def test_integers_are_exact_past_a_floats_precision(read, other):
    assert read(f"{2**53 + 1}\n{other}", ("n",), "int64") == [2**53 + 1, 1]
    assert read(f"{2**64 - 1}\n{other}", ("n",), "uint64") == [2**64 - 1, 1]


def test_what_comes_after_the_sampled_lines_counts(read, monkeypatch):
    monkeypatch.setattr(csv_tables, "SAMPLED_CHARACTERS", 1)
    start = "1;2\n" * 10
    assert read(start + "1,5;1.234\n")[-1] == [1.5, 1234]
    assert read(start + "1.5;1.234\n")[-1] == [1.5, 1.234]
    with pytest.raises(FormatError, match=r"t.csv:11: the mark in '1.234' may be"):
        read(start + "1.234;5\n")


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a,b\r\n1.5,2\r\n\r\n# paused\r\n3,4\r\n", ()),
        ("a;b;\n1,5;2;\n3;4;\n", ()),
        ('"a","b"\n"1,5","2"\n"3","4"\n', ()),
        ('b,name,a\n2,"x, y",1.5\n4,,3\n', ("a", "b")),
        (" 1.5  2 \n 3  4 \n", ()),
    ],
)
def test_numpy_parses_the_usual_forms(read, text, columns, monkeypatch):
    """Cell by cell takes ten times as long."""
    monkeypatch.delattr(csv_tables._Reader, "read_cells")
    assert read(text, columns=columns) == [[1.5, 2], [3, 4]]


def test_numpy_parses_missing_and_infinite_values(read, monkeypatch):
    monkeypatch.delattr(csv_tables._Reader, "read_cells")
    nan = np.nan
    np.testing.assert_equal(read("inf,\n,\n1,2", empty="nan"), [[np.inf, nan], [nan, nan], [1, 2]])
