"""Native parsers that crash or do not return."""

import os
import time

import pytest
import scipy.io

from simlab.core.errors import InputError
from simlab.io import open_recording
from simlab.io.formats import crash_check
from tests.support.sample_data import SIGNAL

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the check needs fork")


@pytest.mark.parametrize(
    ("parse", "cause"),
    [
        (lambda _: os.abort(), "crashed"),
        (lambda _: os._exit(1), "crashed"),
        (lambda _: bytearray(2**60), "ran out of memory"),
        (lambda _: time.sleep(60), "timed out"),
    ],
)
def test_failing_parser_raises_input_error(parse, cause, tmp_path, monkeypatch):
    if cause == "timed out":
        monkeypatch.setattr(crash_check, "BASE_TIMEOUT_SECONDS", 0.05)
    (tmp_path / "a").touch()
    with pytest.raises(InputError, match=cause):
        crash_check.check_parser_survives(tmp_path / "a", "a format", parse)


@pytest.mark.parametrize("name", ["a.mat", "a.set"])
def test_matlab_file_with_an_invalid_data_type_raises_input_error(name, tmp_path):
    scipy.io.savemat(tmp_path / name, {"data": SIGNAL}, appendmat=False)
    content = bytearray((tmp_path / name).read_bytes())
    content[content.index(b"data") + 4] = 200  # SciPy indexes a table with it, unchecked
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="Cannot read"):
        open_recording(tmp_path / name)
