"""Writing a file changes its content and nothing else."""

import os
import resource
import struct
import subprocess
import sys

import pytest

from auditor.sources.files.writing import write_atomically

# Version 2, then the owner, one more user, the group, the mask and the others.
ENTRIES = ((1, 6, -1), (2, 4, 1234), (4, 4, -1), (16, 4, -1), (32, 0, -1))
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_text("old content")
    return tmp_path / "file"


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip(f"this file system has no `{name}`")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_and_the_mode_stay(file):
    os.chown(file, 1234, 5678)
    file.chmod(0o2750)

    write_atomically(file, "new")

    status = file.stat()
    assert (file.read_text(), status.st_uid, status.st_gid, status.st_mode & 0o7777) == ("new", 1234, 5678, 0o2750)


@pytest.mark.parametrize(("name", "value"), [("user.origin", b"cluster"), ("system.posix_acl_access", ACL)])
def test_an_extended_attribute_stays(file, name, value):
    set_attribute(file, name, value)

    write_atomically(file, "new")

    assert (file.read_text(), os.getxattr(file, name)) == ("new", value)


def test_the_folders_default_acl_is_not_added(file):
    set_attribute(file.parent, "system.posix_acl_default", ACL)

    write_atomically(file, "new")

    assert (file.read_text(), list(file.parent.iterdir())) == ("new", [file])
    assert "system.posix_acl_access" not in os.listxattr(file)


@pytest.mark.parametrize("text", ["new", "new content, and more of it"])
def test_a_hard_link_stays(file, text):
    file.with_name("twin").hardlink_to(file)

    write_atomically(file, text)

    assert file.with_name("twin").read_text() == text


def test_a_linked_file_is_whole_when_there_is_no_room(file):
    file.with_name("twin").hardlink_to(file)
    code = "import pathlib, sys, auditor.sources.files.writing as w\n"
    code += "w.write_atomically(pathlib.Path(sys.argv[1]), 'x' * 99)"

    done = subprocess.run(
        [sys.executable, "-B", "-c", code, file],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)),
        capture_output=True,
        text=True,
        check=False,
    )

    assert "File too large" in done.stderr
    assert file.read_text() == "old content"
