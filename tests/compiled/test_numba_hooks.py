"""Each private part of Numba that we use. One that stops working in a new release fails here."""

import errno
from typing import NamedTuple

import numba
import numpy as np
import pytest
from llvmlite.binding import Linkage
from numba.core import event
from samples import run_python

import slstd_agents.agents  # noqa: F401  (registers every method)
from slstd_agents.compiled import kernels
from slstd_agents.compiled.callbacks import Callback, call_back
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.compiled.records import compiled_methods

PROGRAM = """
from slstd_agents.compiled.kernels import Kernel
from callee import constant

@Kernel
def twice():
    return 2 * constant()
"""
CALLEE = """
from slstd_agents.compiled.kernels import jitable

@jitable
def constant():
    return {}
"""


@compiled_methods
class Doubler(NamedTuple):
    number: float

    def apply(self):
        return 2 * self.number


@compiled_methods
class Squarer(NamedTuple):
    number: float

    def apply(self):
        return self.number**2


def halve(number):
    return number / 2


def both(first, second):
    return first.apply(), second.apply()


def test_records_with_the_same_fields_keep_their_own_methods():
    assert Kernel(both)(Doubler(5.0), Squarer(5.0)) == (10.0, 25.0)


class Foreign(NamedTuple):
    gradient: float
    update: int


def test_other_named_tuples_keep_fields_that_are_named_like_our_methods():
    assert numba.njit(lambda point: point.gradient + point.update)(Foreign(1.5, 2)) == 3.5


def test_a_kernel_has_private_copies_of_its_callees(monkeypatch):
    linkages, finalize = {}, kernels._SealedLibrary._finalize_final_module

    def watched(library):
        functions = library._final_module.functions
        linkages.update({f.name: f.linkage for f in functions if not f.is_declaration})
        finalize(library)

    monkeypatch.setattr(kernels._SealedLibrary, "_finalize_final_module", watched)
    monkeypatch.setattr(numba.core.dispatcher.Dispatcher, "enable_caching", lambda _: None)
    assert Kernel(both)(Squarer(3.0), Doubler(3.0)) == (9.0, 6.0)
    assert linkages and Linkage.linkonce_odr not in linkages.values()


def allocate():
    return len([1.0, 2.0])


def test_compiled_code_counts_no_references_and_so_cannot_allocate():
    assert numba.njit(allocate)() == 2
    with pytest.raises(Exception, match="NRT"):
        Kernel(allocate)()


def total(values):
    return values[0] + values[1]


def test_an_entry_is_machine_code_with_no_dispatch():
    entry = Kernel(total).entry(np.zeros(2))
    assert type(entry).__name__ == "builtin_function_or_method"
    assert entry(np.array([1.0, 2.0])) == 3.0


def ask(address, results):
    call_back(address, 1, results)


def test_compiled_code_calls_python_and_keeps_its_error():
    results = np.zeros((1, 1))
    good, bad = Callback(lambda count: results.fill(7 + count)), Callback(lambda _: 1 / 0)
    Kernel(ask)(good.address, results)
    assert results[0, 0] == 8
    Kernel(ask)(bad.address, results)
    assert np.isnan(results[0, 0])
    with pytest.raises(ZeroDivisionError):
        bad.raise_pending()


def test_the_cache_is_used_until_a_callee_changes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(constant):
        (tmp_path / "callee.py").write_text(CALLEE.format(constant))
        done = run_python("import program; print(program.twice())", cwd=tmp_path)
        return done.stdout.strip(), "compiling" in done.stderr

    assert [run(1), run(1), run(21)] == [("2", True), ("2", False), ("42", True)]


def test_a_full_disk_or_a_damaged_cache_costs_only_a_compilation(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compiles():
        with event.install_recorder("numba:compile") as recorder:
            assert Kernel(halve)(3.0) == 1.5
        return bool(recorder.buffer)

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def compiles_on_a_full_disk():
        with monkeypatch.context() as patch:
            patch.setattr("os.replace", no_space)
            return compiles()

    assert [compiles_on_a_full_disk(), compiles(), compiles()] == [True, True, False]
    for pattern, damage in [
        ("*.nbi", lambda content: b""),
        ("*.nbc", lambda content: b""),
        ("*.nbi", lambda content: content[:-20]),
        ("*.nbc", lambda content: content[:200] + bytes(500) + content[700:]),
    ]:
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(damage(file.read_bytes()))
        assert [compiles_on_a_full_disk(), compiles(), compiles()] == [True, True, False]


def test_a_kernel_depends_on_the_defaults_that_it_reads():
    found = kernels._with_dependencies({"slstd_agents.learners.tabular.loop"})
    assert "slstd_agents.defaults.tables" in found
