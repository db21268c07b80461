import os
import stat

import pytest

from thetahat import DataError
from thetahat.tables import as_table
from thetahat.tables.writing import atomic_path

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes and links are those of POSIX")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444])
def test_a_file_behind_a_link_keeps_its_mode_and_its_draft_is_private(tmp_path, mode):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    path.write_text("old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    link.symlink_to(path)
    with atomic_path(link) as draft:
        draft.write_text("new")
        assert mode_of(draft) == 0o600
    assert (path.read_text(), mode_of(path), link.is_symlink()) == ("new", mode, True)
    assert path.stat().st_mtime > 0


def test_a_new_file_follows_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        with atomic_path(tmp_path / "new.csv") as draft:
            draft.write_text("new")
    finally:
        os.umask(before)
    assert mode_of(tmp_path / "new.csv") == 0o640


@pytest.mark.parametrize("ending", ["1,2,3\n", "Total,2\n"])
def test_an_error_holds_no_file_open(tmp_path, ending):
    (path := tmp_path / "large.csv").write_text("x,y\n" + "1,2\n" * 20_000 + ending)
    before = len(os.listdir("/dev/fd"))
    with pytest.raises(DataError) as caught:
        as_table(path)
    assert caught.value.__traceback__ and len(os.listdir("/dev/fd")) <= before
