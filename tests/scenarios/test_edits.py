"""After an edit to the user's code, a study never gives its old results. Unedited, it resumes."""

import contextlib
import importlib
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import scenarios
from scenarios import output
from sim.core.errors import InputError

# In each of the edits, K goes from 1 to 2.
STUDY = """
def generate(rng):
    return rng.normal(size=5)

def method(x):
    return x.mean() + shift()
"""
CALL = "def shift(): return {}\n".format
HELPER = "def f(): return K\n"
PACKAGE = {"pkg/__init__.py": "", "pkg/fit.py": HELPER}
EDITS = {
    "the function": {"main": CALL("K")},
    "a global": {"main": "k = K\n" + CALL("k")},
    "an array": {"main": "import numpy\nk = numpy.array([K])\n" + CALL("k[0]")},
    "a default": {"main": "def shift(k=K): return k"},
    "a closure": {"main": "def make(k): return lambda: k\nshift = make(K)"},
    "a partial": {"main": "import functools\nshift = functools.partial(abs, K)"},
    "a cached helper": {"main": "import functools\n@functools.cache\n" + CALL("K")},
    "a function's attribute": {"main": CALL("shift.k") + "shift.k = K"},
    "a global by its name": {"main": "k = K\n" + CALL("globals()['k']")},
    "a private class attribute": {"main": "class A: _k = K\n" + CALL("A._k")},
    "a private static method": {"main": "class A:\n  @staticmethod\n  def _f(): return K\n" + CALL("A._f()")},
    "a base class": {"main": "class A:\n  def f(self): return K\nclass B(A): pass\n" + CALL("B().f()")},
    "an instance": {"main": "class A: pass\na = A()\na.k = K\n" + CALL("a.k")},
    "a module": {"main": "import helper\n" + CALL("helper.f()"), "helper.py": HELPER},
    "an import in a function": {
        "main": "def shift():\n  import helper\n  return helper.f()",
        "helper.py": HELPER,
    },
    "an import by name": {
        "main": "import importlib\n" + CALL("importlib.import_module('helper').f()"),
        "helper.py": HELPER,
    },
    "an import in an import": {
        "main": "def shift():\n  from outer import g\n  return g()",
        "outer.py": "def g():\n  import helper\n  return helper.f()",
        "helper.py": HELPER,
    },
    "pkg.fit.f": {"main": "import pkg.fit\n" + CALL("pkg.fit.f()"), **PACKAGE},
    "a package without __init__": {
        "main": "def shift():\n  import pkg.fit\n  return pkg.fit.f()",
        "pkg/fit.py": HELPER,
    },
    "a relative import": {
        "main": "from pkg.front import shift",
        "pkg/front.py": "def shift():\n  from . import fit\n  return fit.f()",
        **PACKAGE,
    },
    "a module by a computed name": {
        "main": "from pkg.front import shift",
        "pkg/front.py": "import importlib\n" + CALL("importlib.import_module(__package__ + '.fit').f()"),
        **PACKAGE,
    },
    "a package's __init__": {
        "main": "def shift():\n  import pkg\n  return pkg.f()",
        "pkg/__init__.py": HELPER,
    },
    "a module's value, set from outside": {
        "main": "import pkg.fit\npkg.fit.k = K\n" + CALL("pkg.fit.k"),
        "pkg/__init__.py": "",
        "pkg/fit.py": "k = 0",
    },
}
# No digest can see these. They change every replication.
UNSEEN_EDITS = {
    "a data file": {
        "main": "from pathlib import Path\n" + CALL("int(Path('k.txt').read_text())"),
        "k.txt": "K",
    },
    "a variable of the environment": {
        "main": "import os\nos.environ['SHIFT'] = 'K'\n" + CALL("int(os.getenv('SHIFT'))")
    },
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("SHIFT", "")
    # Drawing the report would take most of the time.
    monkeypatch.setattr(output, "write_results", lambda draft, *rest: (draft / "results.csv").touch())
    yield
    forget_modules()


def forget_modules():
    for name in list(sys.modules):
        if name.split(".")[0] in ("helper", "outer", "pkg"):
            del sys.modules[name]
    importlib.invalidate_caches()


def study(files, k, session=None):
    """The study as a script gives it, or as a notebook's cells do if they are run again in one `session`."""
    forget_modules()
    for name, text in files.items():
        if name != "main":
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text.replace("K", str(k)))
    scope = vars(session or ModuleType("__main__"))
    exec(files["main"].replace("K", str(k)), scope)
    exec(STUDY, scope)
    return scenarios.Study(
        generate=scope["generate"], methods={"m": scope["method"]}, truth=0, replications=4
    )


def run(study, **options):
    return scenarios.run(study, out="out", workers=1, **options).tables["estimates"]["estimate"].to_numpy()


@contextlib.contextmanager
def counting_calls():
    calls = []
    sys.setprofile(
        lambda frame, event, _: event == "call" and frame.f_code.co_name == "method" and calls.append(1)
    )
    try:
        yield calls
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("in_a_notebook", [False, True])
@pytest.mark.parametrize("edit", EDITS | UNSEEN_EDITS)
def test_an_edit_never_gives_the_old_results(edit, in_a_notebook, monkeypatch):
    files = (EDITS | UNSEEN_EDITS)[edit]
    session = ModuleType("__main__") if in_a_notebook else None
    if edit in EDITS:
        # The digests must see these alone, since an edit may change only a few replications.
        monkeypatch.setattr("scenarios.execution.runner.require_reproduced", lambda *given: None)
    before = run(study(files, 1, session))
    saved = sorted(Path("out").rglob("*.parquet"))
    assert list(run(study(files, 1, session))) == list(before)
    assert sorted(Path("out").rglob("*.parquet")) == saved
    with pytest.raises(InputError, match="overwrite"):
        run(study(files, 2, session), replications=6)
    assert sorted(Path("out").rglob("*.parquet")) == saved
    assert run(study(files, 2, session), overwrite=True) == pytest.approx(before + 1)


def test_an_unchanged_study_resumes_for_one_replication_whatever_its_comments():
    files = EDITS["an import in a function"]
    before = run(study(files, 1), replications=50)
    commented = study(files | {"helper.py": f"# Why.\n\n{HELPER}"}, 1)
    with counting_calls() as calls:
        assert list(run(commented, replications=50)) == list(before)
    assert len(calls) == 1


def test_a_study_that_draws_from_a_global_generator_is_never_extended():
    def method(x):
        return np.random.default_rng().random()

    noisy = scenarios.Study(generate=lambda rng: 0, methods={"m": method}, truth=0, replications=4)
    run(noisy)
    with pytest.raises(InputError, match="random numbers that are not from its `rng`"):
        run(noisy, replications=8)


def test_a_methods_own_timing_does_not_stop_a_resumption():
    def method(x):
        return {"estimate": x, "time": np.random.default_rng().random()}

    timed = scenarios.Study(generate=lambda rng: rng.random(), methods={"m": method}, truth=0, replications=4)
    assert list(run(timed)) == list(run(timed, replications=8)[:4])


def test_overwrite_restarts_an_unfinished_study_that_cannot_be_reproduced():
    def stop(progress):
        if progress.done > 1:
            raise KeyboardInterrupt

    files = UNSEEN_EDITS["a data file"]
    with pytest.raises(KeyboardInterrupt):
        run(study(files, 1), progress=stop, replications=50)
    assert run(study(files, 1000), overwrite=True).min() > 990
