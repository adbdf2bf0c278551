import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_aggregen.io.delimited import (
    detect_decimal_mark,
    parse_field,
    parse_number,
    parse_number_list,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [(" 0,09 ", 0.09), ("1.250", 1.25), ("0,125", 0.125), ("\u22121e-5", -1e-5), (" ", None)],
)
def test_parse_number(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,000", "could be 1000 or 1.000"), ("abc", "not a number"), ("inf", "not a number")],
)
def test_parse_number_rejects(text, message):
    with pytest.raises(ValueError, match=message):
        parse_number(text)


@pytest.mark.parametrize("text", ["0.5 1 2", "0.5,1,2", "0,5; 1; 2", "0,5, 1, 2,"])
def test_parse_number_list(text):
    assert parse_number_list(text) == [0.5, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"), [("1,2", "one factor or two"), ("1 x", "Type the factors"), ("", "Type")]
)
def test_parse_number_list_rejects(text, message):
    with pytest.raises(ValueError, match=message):
        parse_number_list(text, "factor")


@given(st.integers(-(10**10), 10**10), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_number_round_trips(hundredths, marks):
    text = f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert detect_decimal_mark([text, "1,250", "7"]) == marks[1]
    assert parse_field(text, None) == hundredths / 100


def test_decimal_mark_decides_ambiguous_field():
    assert (parse_field("1,250", ","), parse_field("1,250", ".")) == (1.25, 1250)
    assert detect_decimal_mark(["1,250", "7"]) is None


def test_import_does_not_load_pandas():
    code = "import sys, napari_aggregen.io.delimited; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
