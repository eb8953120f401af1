"""Long tables in text, xlsx and Parquet files."""

import hashlib

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlab import InputError
from simlab.io import long_tables
from simlab.io.long_tables import read_label_table, read_long_table
from tests.support.paths import DATA_DIRECTORY

CANONICAL = "id,group,alpha,beta\n007,NA,1.5,-2\n7,NA,0.25,NA\ns3,None,1234.5,4\ns4,None,3,5e-1\n"
LABELS = ["ID", " Group"]
EXPECTED = {
    "id": ["007", "7", "s3", "s4"],
    "group": ["NA", "NA", "None", "None"],
    "alpha": [1.5, 0.25, 1234.5, 3],
    "beta": [-2, np.nan, 4, 0.5],
}
HEADER, *ROWS = CANONICAL.splitlines()


def add_row_numbers(header, delimiter=","):
    return "\n".join(
        [
            header,
            *(
                f'"{index}"{delimiter}{row.replace(",", delimiter)}'
                for index, row in enumerate(ROWS)
            ),
        ]
    )


DIALECTS = {
    "clean": CANONICAL,
    "windows": "\ufeff" + CANONICAL.replace("\n", "\r\n"),
    "old mac": CANONICAL.replace("\n", "\r"),
    "full width": CANONICAL.replace("s3", "ｓ３").replace("0.25", "０．２５"),
    "tabs": CANONICAL.replace(",", "\t"),
    "spaces": CANONICAL.replace(",", "   "),
    "spaces and decimal commas": CANONICAL.replace(",", " ").replace(".", ","),
    "padded": CANONICAL.replace(",", " , "),
    "german": "sep=;\n" + CANONICAL.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands": CANONICAL.replace("1234.5", '"1,234.5"'),
    "title": "Resting EEG,,,\nExported,2024,,\n,,,\n" + CANONICAL,
    "comments": "# by R\n" + CANONICAL.replace("s3", "# a remark, in passing\ns3"),
    "numpy header": "# " + CANONICAL,
    "margins": "\n\n" + "".join(f",{line},,\n,,,,,,\n" for line in CANONICAL.splitlines()),
    "pandas index": add_row_numbers("," + HEADER),
    "pandas index, saved twice": add_row_numbers("Unnamed: 0," + HEADER),
    "R row names": add_row_numbers(HEADER.replace(",", " "), " "),
    "units": CANONICAL.replace("beta\n", "beta\n,,(µV),(Hz)\n"),
    "header twice": CANONICAL.replace("s3", HEADER + "\ns3"),
    "markdown": "".join(f"|{line.replace(',', '|')}|\n" for line in [HEADER, "--,--,--,--", *ROWS]),
}


def write_table(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / name


def assert_reads_expected_table(path):
    table, checksum = read_long_table(path, LABELS)
    np.testing.assert_equal(table.to_dict("list"), EXPECTED)
    assert list(table) == list(EXPECTED)
    assert checksum == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_give_same_table(tmp_path, dialect):
    assert_reads_expected_table(write_table(tmp_path, DIALECTS[dialect]))


def test_unit_row_may_have_dash_for_no_unit(tmp_path):
    assert_reads_expected_table(write_table(tmp_path, CANONICAL.replace("\n", "\n,,(Hz),-\n", 1)))


def test_sheet_with_label_columns_is_selected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Study", "rest"], ["Year", 2024], ["Place", "here"]]:
        workbook.active.append(row)
    sheet = workbook.create_sheet("Data")
    for row in [["Table 1"], [], list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]:
        cells = [None if pd.isna(cell) else cell for cell in row]
        sheet.append([None, *(7 if cell == "7" else cell for cell in cells)])
    workbook.save(tmp_path / "table.xlsx")
    assert_reads_expected_table(tmp_path / "table.xlsx")


def test_parquet_keeps_named_index_and_large_ids(tmp_path):
    pd.DataFrame(EXPECTED).set_index("id").to_parquet(tmp_path / "a.parquet")
    assert_reads_expected_table(tmp_path / "a.parquet")
    ids = pd.array([2**60 + 1, None], "Int64")
    pd.DataFrame({"id": ids, "x": pd.array([1, None], "Int64")}).to_parquet(tmp_path / "b.parquet")
    table, _ = read_long_table(tmp_path / "b.parquet", ["id"])
    np.testing.assert_equal(table.to_dict("list"), {"id": [str(2**60 + 1), None], "x": [1, np.nan]})


def test_invalid_cell_stays_text_in_numeric_column(tmp_path):
    table, _ = read_long_table(write_table(tmp_path, CANONICAL.replace("0.25", "#DIV/0!")), LABELS)
    assert table["alpha"].tolist() == [1.5, "#DIV/0!", 1234.5, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file\nmy first.edf\nmy second.edf\n", {"file": ["my first.edf", "my second.edf"]}),
        ("file,age\na.edf,07\n", {"file": ["a.edf"], "age": ["07"]}),
        ("id,x\n#1,a\n#2,b\n", {"id": ["#1", "#2"], "x": ["a", "b"]}),
        (
            "a,b,note\n1,x\n2,y\n3,z,late\n",
            {"a": list("123"), "b": list("xyz"), "note": [None, None, "late"]},
        ),
        ("id,g\n1,Se\u0301\n2,S\u00e9\n", {"id": ["1", "2"], "g": ["S\u00e9"] * 2}),
        ('id,g\n1,"a\nb"\n2,c\n', {"id": ["1", "2"], "g": ["a\nb", "c"]}),
    ],
)
def test_label_tables_keep_text(tmp_path, text, expected):
    assert read_label_table(write_table(tmp_path, text))[0].to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CANONICAL + "Total,,1239.25,2.5\n", "line 6 .* totals"),
        (CANONICAL + "\nSource: our lab\n", "line 7 .* note"),
        (CANONICAL.replace("0.25", "0,25"), "line 3 has 5 cells"),
        (CANONICAL + "\n".join(ROWS * 3) + "\ns5,None,3\n", "has 3 cells"),
        (CANONICAL.replace("s3", '"s3'), "line 4 opens a quotation"),
        (CANONICAL.replace("s3", "#s3"), "line 4 starts like a comment"),
        (CANONICAL.replace("beta", "alpha"), "two columns are called 'alpha'"),
        ("id\tx\na\t1,234\nb\t2,345\n", "decimals or thousands"),
        ("id;x\na;1.234\nb;987\n", "decimals or thousands"),
        ("a,1.5,2\nb,2.5,3\nc,1,4\n", "Add a header"),
        (HEADER, "no rows"),
        ("", "no rows"),
        (CANONICAL.encode("utf-16"), "UTF-8"),
        (b"PK\x03\x04 cut short", "xlsx"),
        (b"PAR1 cut short", "Parquet"),
    ],
)
def test_errors_name_file_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_long_table(write_table(tmp_path, content), LABELS)


def test_missing_file_directory_and_oversized_file_are_rejected(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Check the path"):
        read_long_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="simlab features"):
        read_long_table(tmp_path)
    monkeypatch.setattr(long_tables, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="the limit"):
        read_long_table(write_table(tmp_path, CANONICAL))


@given(
    st.lists(
        st.tuples(st.text('0a7,;"', max_size=3).map("s{}".format), st.floats(-1e9, 1e9)),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), ("|", ".")]),
    st.booleans(),
)
def test_pandas_csv_round_trips(tmp_path_factory, rows, marks, index):
    frame = pd.DataFrame(rows, columns=["id", "x"])
    path = tmp_path_factory.mktemp("t") / "t.csv"
    delimiter, decimal_mark = marks
    frame.to_csv(path, sep=delimiter, decimal=decimal_mark, index=index)
    assert read_long_table(path, ["id"])[0].to_dict("list") == frame.to_dict("list")


@given(st.text('ab1.,;"# \t\n', max_size=40))
def test_any_text_gives_table_or_input_error(tmp_path_factory, text):
    try:
        table, _ = read_long_table(write_table(tmp_path_factory.mktemp("t"), text))
    except InputError as error:
        table = str(error)
    assert len(table)


@pytest.mark.parametrize("name", ["eeg_alcohol", "eeg_dementia", "orthodont", "pottery"])
def test_real_tables_match_pandas(name):
    path = DATA_DIRECTORY / f"tables/{name}.csv"
    if not path.exists():
        pytest.skip("the real tables are not part of the repository")
    expected = pd.read_csv(path)
    pd.testing.assert_frame_equal(read_long_table(path)[0], expected, check_dtype=False, rtol=1e-13)


@pytest.mark.parametrize("compress", [False, True], ids=["sav", "zsav"])
def test_spss_file_gives_value_labels_and_missing_values(tmp_path, compress):
    pyreadstat = pytest.importorskip("pyreadstat")
    codes = pd.DataFrame(EXPECTED).assign(group=[1, 1, 2, 2], beta=[-2, 999, 4, 0.5])
    pyreadstat.write_sav(
        codes,
        tmp_path / "table.sav",
        compress=compress,
        variable_value_labels={"group": {1: "NA", 2: "None"}, "alpha": {3: "threshold"}},
        variable_measure={"group": "ordinal", "alpha": "scale"},
        missing_ranges={"beta": [999]},
    )
    assert_reads_expected_table(tmp_path / "table.sav")
    assert read_label_table(tmp_path / "table.sav")[0]["group"].tolist() == EXPECTED["group"]
    with pytest.raises(InputError, match="as an SPSS file"):
        read_long_table(write_table(tmp_path, (tmp_path / "table.sav").read_bytes()[:300]))
