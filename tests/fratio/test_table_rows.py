"""Missing-value codes, and the exclusion of persons."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from simlab.core.errors import InputError
from simlab.fratio.missing_values import find_missing_value_codes
from tests.support.group_tables import analyze_study, simulate_study

TABLE = simulate_study()
NEAR_TEN = [9.5, 10.1, 10.9, 11.2]


def replace_cells(heading, row_indices, value):
    column = TABLE[heading].astype(object)
    return TABLE.assign(**{heading: column.mask(TABLE.index.isin(row_indices), value)})


@pytest.mark.parametrize(
    ("others", "value", "expected"),
    [
        *((NEAR_TEN, code, True) for code in (-999, 999, -99, 99, 9999, -9, -1, 999.9, -888)),
        ([200, 450, 2800], -999, True),
        ([0, 1], 999, True),
        ([200, 450, 800], 999, False),
        ([-1500, -200, 30], -999, False),
        ([1, 4, 12, 45], 99, False),
        ([0, 1, 2, 3], -1, False),
        ([1], -1, False),
        (NEAR_TEN, 999.001, False),
    ],
)
def test_code_is_flagged_only_far_from_the_other_values(others, value, expected):
    is_code = find_missing_value_codes(np.array([value, np.nan, *others, value])[:, None])
    assert is_code.ravel().tolist() == [expected, *[False] * (len(others) + 1), expected]


@given(start=st.integers(-1100, 1100), length=st.integers(3, 60))
def test_consecutive_integers_are_never_codes(start, length):
    values = np.arange(start, start + length, dtype=float)[:, None]
    assert not find_missing_value_codes(values).any()


def test_code_is_rejected_with_its_cell():
    with pytest.raises(InputError, match=r"'m1' = -999 in data row 8 \(2, ., 1\)"):
        analyze_study(replace_cells("m1", [7], -999), exclude=[0])


@pytest.mark.parametrize("label", ["NA", "n/a", "NaN", "#N/A", ".", "-999"])
@pytest.mark.parametrize("heading", ["group", "state"])
def test_missing_label_is_rejected(heading, label):
    with pytest.raises(InputError, match=rf"{heading}' holds '{label}'.* persons: 2\."):
        analyze_study(replace_cells(heading, [6, 7, 8], label))


@pytest.mark.parametrize("label", ["None", "Na", "-"])
def test_other_labels_are_groups(label):
    result = analyze_study(TABLE.assign(group=np.where(TABLE["group"], label, "other")))
    assert label in result["group"]


@pytest.mark.parametrize(
    "table",
    [
        TABLE.drop(7),
        replace_cells("m1", [7], np.nan),
        replace_cells("m1", [7], -999),
        replace_cells("state", [7], "NA"),
        replace_cells("group", [6, 7, 8], "NA"),
        replace_cells("group", [6, 7, 8], None),
    ],
)
def test_dropping_or_excluding_a_person_equals_deleting_their_rows(table):
    expected = analyze_study(TABLE[TABLE["id"] != 2])
    dropped, excluded = (
        analyze_study(table, drop_incomplete=True),
        analyze_study(table, exclude=[2]),
    )
    xr.testing.assert_identical(dropped, expected.assign_attrs(dropped_incomplete=["2"]))
    xr.testing.assert_identical(excluded, expected.assign_attrs(excluded=["2"]))


def test_dropped_rows_without_ids_are_named_by_number():
    table = simulate_study(conditions=1)
    table.loc[4, "m0"] = np.nan
    result = analyze_study(table, subject=None, condition=None, drop_incomplete=True)
    assert result.attrs["dropped_incomplete"] == ["row 5"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"exclude": "2,s9"}, "not in the table: 's9'"),
        (TABLE, {"exclude": [2], "subject": None, "condition": None}, "exclude requires subject"),
        (
            TABLE.assign(m0=TABLE["m0"].mask(TABLE["group"] == 1)),
            {"drop_incomplete": True},
            "no one is left in the groups '1'",
        ),
    ],
)
def test_impossible_exclusion_is_rejected(table, options, message):
    with pytest.raises(InputError, match=message):
        analyze_study(table, **options)
