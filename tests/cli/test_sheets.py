import json
from pathlib import Path

import numpy as np
import pytest

import flowgraph as fg

MATRIX, VECTOR, ANY = ("float64", (None, 2)), ("float64", (None,)), ("float64", None)
COUNTS, WORDS = ("int64", (None,)), ("string", (None,))
NUMBERS = [[1.5, 1234.25], [-3, 40]]


def arguments(text, feed, **types):
    """Those that run a model whose outputs are its inputs."""
    b = fg.GraphBuilder()
    b.graph.outputs = [b.placeholder(name, *type_) for name, type_ in types.items()]
    fg.save(b.graph, "echo.flow")
    Path(feed.removeprefix("x=").partition(":")[0]).write_bytes(text if isinstance(text, bytes) else text.encode())
    return "run", "echo.flow", feed, "--json"


@pytest.mark.parametrize(
    "text",
    [
        "1.5,1234.25\n-3,40",
        "\ufeffa,b\r\n1.5,1234.25\r\n-3,40\r\n\r\n",
        'a, b\n1.5, "1,234.25"\n-3, 40\n',
        "a;b\n1,5;1.234,25\n\N{MINUS SIGN}3;40\n",
        'a,b\n"1,5","1 234,25"\n-3,40\n',
        "Report for 2024;;\nYear:;2024;\n;;\na;b;\n1,5;1234,25;\n;;\n-3;40;\n",
        "sep=|\n1.5|1'234.25\n-3|4e1\n",
        "a\tb\n1.5\t1234.25\n-3\t40\n",
        "# run 3\n  1.5   1234.25\n -3.0     40.00\n",
        ",a,b\n0,1.5,1234.25\n1,-3,40\n",
    ],
)
@pytest.mark.parametrize("type_", [MATRIX, ANY])
def test_one_table_as_people_save_it(cli, text, type_):
    assert json.loads(cli(*arguments(text, "x=d.csv", x=type_))) == {"x": NUMBERS}


@pytest.mark.parametrize(
    ("text", "feed", "type_", "expected"),
    [
        ("1,5\n2,25\n", "x=d.csv", VECTOR, [1.5, 2.25]),
        ("1,5\n2,25\n", "x=d.csv", MATRIX, [[1, 5], [2, 25]]),
        ("1,5\n2\n", "x=d.csv", ANY, [1.5, 2]),
        ("a,b\n1,5\n", "x=d.csv", ANY, [[1, 5]]),
        ("sep=,\n1,5\n", "x=d.csv", ANY, [[1, 5]]),
        ("1,2,3\n", "x=d.csv", VECTOR, [1, 2, 3]),
        ("1.234\n", "x=d.txt", ("float64", ()), 1.234),
        ("1,2,3,4\n", "x=d.csv", ("int32", (None, 2, 2)), [[[1, 2], [3, 4]]]),
        ("NA,1\n2,\n", "x=d.csv", MATRIX, [["NaN", 1], [2, "NaN"]]),
        ("n\n9007199254740993\n2.0\n", "x=d.csv", COUNTS, [9007199254740993, 2]),
        ("TRUE\n0\n", "x=d.csv", ("bool", (None,)), [True, False]),
        ("id,X\na,1\nb,2\n", "x=d.csv", VECTOR, [1, 2]),
        ("x,y\n1,2\n", "x=d.csv", MATRIX, [[1, 2]]),
        ("a,b,c\n1,2,t\n", "x=d.csv:b,a", MATRIX, [[2, 1]]),
        ("0,1\n0.5,1.5\n", "x=d.csv:all", MATRIX, [[0, 1], [0.5, 1.5]]),
        (",0,1\n0,0.5,1.5\n", "x=d.csv:0,1", MATRIX, [[0.5, 1.5]]),
        ("x\n007\nNA\nwell, yes\n", "x=d.csv", WORDS, ["007", "NA", "well, yes"]),
        ('id;text\n1;"a;\nb"\n', "x=d.csv:text", WORDS, ["a;\nb"]),
        ("a\nx\nb\n", "x=d.csv:all", WORDS, ["a", "x", "b"]),
        ('x\r\n"a", b\r\n\r\n', "x=d.txt", WORDS, ["x", '"a", b']),
        ("two\nlines\n", "x=d.txt", ("string", ()), "two\nlines"),
    ],
)
def test_a_table_is_read_for_its_input(cli, text, feed, type_, expected):
    assert json.loads(cli(*arguments(text, feed, x=type_))) == {"x": expected}


def test_columns_go_to_the_inputs_that_they_name(cli):
    text = "Orders\nid;Unit price;item;count\n1;2,5;007;1.200\n"
    printed = cli(*arguments(text, "d.csv", item=WORDS, count=COUNTS, unit_price=VECTOR))
    assert json.loads(printed) == {"item": ["007"], "count": [1200], "unit_price": [2.5]}


@pytest.mark.parametrize("options", [{}, {"delimiter": ",", "header": "a,b"}, {"delimiter": "\t", "fmt": "%.3f"}])
def test_what_numpy_saves(cli, options):
    np.savetxt("saved.txt", NUMBERS, **options)
    assert json.loads(cli(*arguments(Path("saved.txt").read_text(), "x=d.txt", x=ANY))) == {"x": NUMBERS}


@pytest.mark.parametrize(
    ("text", "type_", "cause"),
    [
        ("1,5\n2,5\n", ANY, "may be one number or 2"),
        ("1,234;5\n", MATRIX, "'1,234' in line 1, column 1 may have a decimal mark or a thousands separator"),
        ("1.234;5\n", MATRIX, "thousands separator"),
        ("1.000\n", COUNTS, "thousands separator"),
        ("1,5;2.5\n", MATRIX, "differ in their decimal marks"),
        ("a,b\n1,5\n2,5\n", VECTOR, "2 rows of 2 columns do not make"),
        ("a,b\n1,2\n3\n", MATRIX, "line 3 has 1 cell, but line 1 has 2"),
        ("a,b\n1,2,3\n", MATRIX, "line 2 has 3 cells"),
        ("a,b\n1,two\n", MATRIX, "'two' in line 2, column 2 is not a number"),
        ("1.2x\n3\n", VECTOR, "'1.2x' in line 1"),
        ("a\n#DIV/0!\n3\n", VECTOR, "may be a title or a damaged value"),
        ("1\n\n2\n", VECTOR, "line 2 may be a gap or a missing value"),
        ("1.5\n", COUNTS, "not an integer"),
        ("1\nNA\n", COUNTS, "missing value"),
        ("1e400\n", VECTOR, "out of the range"),
        ("0,1\n0.5,1.5\n", MATRIX, "numbers of the columns"),
        ("id,x\na,1\nTotal,1\n", VECTOR, "row of totals"),
        ("x,x\n1,2\n", VECTOR, "two columns named 'x'"),
        ("a\nx\nb\n", WORDS, "may be titles or data"),
        ('x\n"open\nb\n', WORDS, "Check its quotes"),
        (b"x\ncaf\xe9\n", WORDS, "not UTF-8"),
        ("", MATRIX, "no rows of data"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(cli, text, type_, cause):
    assert cause in cli.fails(*arguments(text, "x=d.csv", x=type_))


def test_titles_that_are_not_there(cli):
    assert "no column is named after an input ('x')" in cli.fails(*arguments("a\n1\n", "d.csv", x=VECTOR))
    assert "no column has the title 'b'" in cli.fails(*arguments("a\n1\n", "x=d.csv:a,b", x=MATRIX))
