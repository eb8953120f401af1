import pytest

from simlab.core.atomic import open_atomic


def test_the_old_content_stays_until_the_block_exits(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with open_atomic(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_exception_keeps_the_old_content_and_no_temporary_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(TypeError), open_atomic(path) as file:
        file.write("text instead of bytes")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_the_temporary_file_can_be_in_another_directory(tmp_path):
    path = tmp_path / "new/file"
    with open_atomic(path, temporary_directory=tmp_path) as file:
        file.write(b"new")
        assert not path.parent.exists()
    assert path.read_bytes() == b"new"
