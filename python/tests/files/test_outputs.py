import errno
import os
import tempfile

import pytest

from tinyllm.files.checksums import checksum, checksum_of_map
from tinyllm.files.errors import blame, json_object
from tinyllm.files.outputs import descriptor, is_stdout, refuse_overwriting, scratch_parent, writing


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


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_descriptor_is_written_where_it_stands(tmp_path):
    with open(tmp_path / "f", "wb", buffering=0) as held:
        held.write(b"a")
        name = f"/dev/fd/{held.fileno()}"
        assert (descriptor(name), is_stdout(name)) == (held.fileno(), False)
        with writing(name) as file:
            file.write(b"b")
        held.write(b"c")
    assert (tmp_path / "f").read_bytes() == b"abc"
    assert descriptor(tmp_path / "1") is None and not is_stdout(tmp_path / "f")
    with pytest.raises(OSError) as raised, writing(name):
        pass
    assert (raised.value.errno, raised.value.filename) == (errno.EBADF, name)


def test_a_dash_is_standard_output(capfd):
    assert is_stdout("-")
    print("first", end="")
    with writing("-") as file:
        file.write(b" second")
    assert capfd.readouterr().out == "first second"


def test_temporary_files_go_where_workers_can_see_them(tmp_path):
    assert scratch_parent(str(tmp_path / "a/out"), False) == os.path.realpath(tmp_path / "a")
    assert scratch_parent("-", True) == os.getcwd()
    assert scratch_parent("-", False) == tempfile.gettempdir()


@pytest.mark.parametrize(
    ("text", "reason"),
    [('{"a": {"b": 1, "b": 2}}', "'b' is repeated"), ("{", "damaged"), ("[]", "not list")],
)
def test_json_that_is_no_plain_object(text, reason):
    with pytest.raises(ValueError, match=reason):
        json_object(text)


@pytest.mark.parametrize(("data", "crc"), [(b"", 0), (b"123456789", 0xCBF43926)])
def test_the_check_value_of_crc_32(data, crc, write):
    with open(write("f", data), "rb") as file:
        assert checksum_of_map(file) == checksum(file) == crc
