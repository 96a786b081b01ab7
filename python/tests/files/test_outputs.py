import errno
import os

import pytest

from tinyllm.files.errors import blame
from tinyllm.files.outputs import refuse_overwriting, writing


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_failed_write_leaves_the_old_file(error, tmp_path):
    (path := tmp_path / "f").write_bytes(b"old")
    with pytest.raises(type(error)) as raised, writing(path) as file:
        file.write(b"new")
        assert len(list(tmp_path.iterdir())) == 2
        raise type(error)(*error.args)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
    assert getattr(raised.value, "filename", str(path)) == str(path)


def test_a_missing_folder_is_reported_by_the_targets_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="model"), writing(tmp_path / "no" / "model"):
        pass


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links, modes and named pipes")
def test_replacing_keeps_links_modes_and_pipes(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in "link", "pipe":
        with writing(tmp_path / name) as file:
            file.write(b"new")
    assert (tmp_path / "real").read_bytes() == os.read(reader, 9) == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    os.close(reader)


def test_only_the_innermost_file_is_blamed():
    with pytest.raises(ValueError, match=r"^inner: fault$"), blame("outer"), blame("inner"):
        raise ValueError("fault")


def test_an_output_may_not_be_an_input(tmp_path):
    for name in "ab":
        (tmp_path / name).touch()
    refuse_overwriting([tmp_path / "a", tmp_path / "new"], [tmp_path / "b", "-"])
    with pytest.raises(ValueError, match="a is also an input"):
        refuse_overwriting([tmp_path / "a"], [tmp_path / "b", f"{tmp_path}/./a"])
