import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba
import pytest

from thetahat import progress
from thetahat.kernel.compiled import cache, machine
from thetahat.kernel.compiled.jit import cached


def triple(x):
    return 3 * x


def use_numba():
    assert cached("float64(float64)")(triple)(2.0) == 6


def use_llvm():
    assert machine.load("define void @nothing() { ret void }").get_function_address("nothing")


@pytest.fixture(params=[use_numba, use_llvm])
def compiles(request, monkeypatch):
    """Use a fresh copy of a function, and say whether it was compiled."""
    notices = []
    monkeypatch.setattr(progress, "notice", contextmanager(lambda text: (yield notices.append(text))))

    def run():
        notices.clear()
        request.param()
        return bool(notices)

    return run


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_only_the_first_use_compiles(compiles):
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_a_damaged_file_is_replaced(compiles, cache_folder, damage):
    compiles()
    (path,) = files_in(cache_folder)
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_folder_that_cannot_be_made_means_compiling_in_memory(compiles, cache_folder):
    cache_folder.write_text("a file in the way")
    assert [compiles(), compiles()] == [True, True]


def test_four_first_runs_at_once_and_then_a_changed_helper(tmp_path, cache_folder):
    script = tmp_path / "script.py"
    script.write_text("""
import numba, helper
from thetahat.kernel.compiled.jit import cached
settings = dict(vars(numba.config))
@cached("int64()")
def answer():
    return helper.answer()
print(answer())
assert settings == vars(numba.config)
""")

    def run(answer, copies):
        (tmp_path / "helper.py").write_text(f"import numba\nanswer = numba.njit(lambda: {answer})")
        runs = [subprocess.Popen([sys.executable, "-B", script], stdout=subprocess.PIPE) for _ in range(copies)]
        assert [(int(run.communicate()[0]), run.returncode) for run in runs] == [(answer, 0)] * copies

    run(1, copies=4)
    (path,) = files_in(cache_folder)
    written = path.stat().st_ino
    run(1, copies=1)
    assert path.stat().st_ino == written
    run(2, copies=1)


def test_numba_compiles_with_no_temporary_folder(cache_folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(cache_folder / "absent"))
    use_numba()


def test_the_users_own_numba_cache_is_left_alone(tmp_path, monkeypatch):
    theirs = tmp_path / "theirs"
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(theirs))
    use_numba()
    assert not theirs.exists()
    assert numba.njit(cache=True)(triple)(1) == 3 and files_in(theirs)


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 100_000)


def size_of(folder):
    return sum(path.stat().st_size for path in files_in(folder))


def test_the_least_recently_used_entries_make_room(small, cache_folder):
    for number in range(30):
        cache.store(bytes(9_900), number)
        assert cache.load(0) and size_of(cache_folder) <= cache.MOST_BYTES
        for path in files_in(cache_folder):  # A minute passes.
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
    assert [number for number in range(30) if cache.load(number)] == [0, *range(22, 30)]


def test_entries_too_small_to_prompt_a_look_still_keep_the_bound(small, cache_folder):
    for number in range(400):
        cache.store(bytes(400), number)
    assert 0.8 * cache.MOST_BYTES < size_of(cache_folder) <= cache.MOST_BYTES


def test_only_its_own_files_are_deleted(small, cache_folder):
    cache.store(b"code", "first")
    (entry,) = files_in(cache_folder)
    others = [cache_folder / "data.csv", cache_folder / ("a" * 32), entry.parent / "notes.txt"]
    abandoned_draft = entry.with_suffix("." + "b" * 32)
    for path in (*others, abandoned_draft):
        path.write_bytes(bytes(200_000))
        os.utime(path, (0, 0))
    cache.store(bytes(5_000), "second")
    assert all(path.exists() for path in (*others, entry)) and not abandoned_draft.exists()


def test_writers_that_delete_each_others_entries_never_read_a_wrong_one(small, cache_folder):
    def churn(number):
        content = bytes([number % 40]) * 9_000
        cache.store(content, number % 40)
        return cache.load(number % 40) in (content, None)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(churn, range(200)))
    assert size_of(cache_folder) <= cache.MOST_BYTES
