"""Machine code on disk. Nothing that happens to the cache may cost more than a compilation."""

import os
import resource
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowgraph as fg
from flowgraph.compiler import cache, target
from flowgraph.compiler.llvm import machine

# Prints how many modules LLVM compiled, and a digest of all their texts.
PROGRAM = """
import hashlib, shifting_programs
from flowgraph.compiler.llvm import machine
texts, made, load, object_code = [], [], machine.load, machine.object_code
machine.load = lambda text, cpu: texts.append(text) or load(text, cpu)
machine.object_code = lambda *arguments: made.append(1) or object_code(*arguments)
with shifting_programs.own_op():
    assert sum(shifting_programs.check(seed, runs=3) for seed in range(8))
print(len(made), hashlib.sha256(repr(texts).encode()).hexdigest())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWGRAPH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Runs a graph as a new process would, and tells whether LLVM had to compile it."""
    made, original = [], machine.object_code
    monkeypatch.setattr(machine, "object_code", lambda text, cpu: made.append(text) or original(text, cpu))

    def run(factor=3):
        machine.load.cache_clear()
        b, before = fg.GraphBuilder(), len(made)
        y = b.placeholder("x", "int64", (300,)) * factor
        np.testing.assert_array_equal(fg.Session(b.graph, "native").run(y, [np.arange(300)]), np.arange(300) * factor)
        return len(made) > before

    # The adapter is loaded once for a process, and so stays out of the folder.
    with monkeypatch.context() as patch:
        patch.setenv("FLOWGRAPH_CACHE", "")
        run()
    return run


def entries(folder):
    return [each for each in folder.rglob("*") if each.is_file()]


def test_processes_write_side_by_side_and_a_later_one_compiles_nothing(folder):
    def run(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True).split()

    with ThreadPoolExecutor() as pool:
        (first, digest), (second, other) = pool.map(run, [1, 2])
    assert int(first) + int(second) > 8 and digest == other
    assert run(3) == ["0", digest]


def test_an_entry_is_for_one_program_and_one_cpu(compiles):
    assert [compiles(), compiles(), compiles(5), compiles()] == [True, False, True, False]
    with target.use(target.Target("", "")):
        assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda x: x[:9], lambda x: x[:-1], lambda x: x[:200] + bytes(300) + x[500:], lambda x: x * 2],
)
def test_a_damaged_entry_is_replaced(compiles, folder, damage):
    compiles()
    [entry] = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_not_used(compiles, folder):
    compiles(3), compiles(5)
    one, other = entries(folder)
    one.write_bytes(other.read_bytes())
    assert compiles(3) + compiles(5) == 1


def test_entries_are_private(compiles, folder):
    mask = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(mask)
    assert not any(stat.S_IMODE(each.stat().st_mode) & 0o077 for each in (folder, *folder.rglob("*")))


@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_an_entry_that_others_may_write_is_not_used(compiles, folder, mode):
    compiles()
    entries(folder)[0].chmod(mode)
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_of_another_user_is_neither_used_nor_replaced(compiles, folder, monkeypatch):
    compiles()
    [entry] = entries(folder)
    before = entry.stat()
    monkeypatch.setattr(os, "getuid", lambda: before.st_uid + 1)
    assert compiles() and entry.stat().st_ino == before.st_ino


def test_a_folder_that_cannot_be_made(compiles, folder):
    folder.write_text("a file")
    assert compiles() and compiles()


def test_a_read_only_folder_still_serves(compiles, folder):
    compiles()
    for each in (folder, *folder.iterdir()):
        each.chmod(0o500)
    assert [compiles(), compiles(5)] == [False, True]


def test_a_full_disk_leaves_nothing_behind(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.write("key", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.read("key") is None and folder.exists() and not entries(folder)


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 64_000)
    cache.write("dear", b"code")
    for number in range(200):
        cache.write(str(number), bytes(1000))
        # A file's time is too coarse to order these writes.
        for each in entries(folder):
            os.utime(each, (moment := each.stat().st_mtime - 1, moment))
        assert cache.read("dear") == b"code"
    assert 32_000 < sum(each.stat().st_size for each in entries(folder)) <= 64_000


def test_writers_of_one_entry_do_not_disturb_its_readers(folder):
    def work(number):
        cache.write("key", bytes([number]) * 100_000)
        return cache.read("key")

    with ThreadPoolExecutor(4) as pool:
        assert all(len(code) == 100_000 and len(set(code)) == 1 for code in pool.map(work, range(60)))


@pytest.mark.parametrize("setting", ["", None])
def test_an_empty_setting_stores_nothing_and_none_means_the_users_folder(compiles, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.delenv("FLOWGRAPH_CACHE") if setting is None else monkeypatch.setenv("FLOWGRAPH_CACHE", setting)
    assert [compiles(), compiles()] == [True, setting == ""]
    assert [each.parents[1] for each in entries(tmp_path)] == [tmp_path / "user/flowgraph"] * (setting is None)
