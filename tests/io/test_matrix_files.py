"""Reading a covariance matrix from a text or .npy file."""

import pytest

from simlab.core.errors import InputError
from simlab.io.matrices import read_matrix


@pytest.mark.parametrize(
    "text",
    [
        "2,0.5\n0.5,1\n",
        "\ufeffFz;Cz\r\n\r\n2;0,5\r\n0,5;1\r\n;\r\n",
        "Covariance at rest\n\n,Fz,Cz\nFz,2,.5\nCz,5e-1,1\n",
        ",0,1\n0,2,0.5\n1,0.5,1\n",
        "0,1\n2,0.5\n0.5,1\n",
        '"V1" "V2"\n"1" 2 0.5\n"2" 0.5 1\n',
        "# saved by NumPy 2\n  2.0   0.5\n  0.5   1.0\n",
        "\tFz\t2\t0.5\t\n\tCz\t0.5\t1\t\n",
    ],
)
def test_matrix_files(text, tmp_path):
    (tmp_path / "c.csv").write_bytes(text.encode())
    assert read_matrix(tmp_path / "c.csv").values.tolist() == [[2, 0.5], [0.5, 1]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", b"", "no rows of numbers"),
        ("c.csv", b"1,0\n0,NA\n", "line 2 holds 'NA'"),
        ("c.csv", b",.2,.1\n.2,1,0\n.1,0,1\n", "line 1 holds ''"),
        ("c.csv", b"1\n0.5,1\n", "not square"),
        ("c.csv", b"1,200.5;0.5\n0.5;1\n", "'1,200.5'"),
        ("c.csv", "1,0\n0,1\n".encode("utf-16"), "not UTF-8"),
        ("c.npy", b"1,0\n0,1\n", "numpy.save"),
    ],
)
def test_invalid_matrix_files(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / name)
