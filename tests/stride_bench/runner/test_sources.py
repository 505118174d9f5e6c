import pytest

from stride_bench.runner.hashing import hash_syntax_tree
from stride_bench.runner.sources import find_dependencies

CODE = "def f(x):\n    return x[0] + 1\n"


@pytest.mark.parametrize(
    ("other_code", "is_same"),
    [
        ('"""Title."""\ndef f( x ):\n  "Doc."\n  # why\n  return (x[0]\n+ 1)\n', True),
        (CODE.replace("+ 1", "+ 1.0"), False),
        (CODE.replace("0", "False"), False),
        (CODE.replace("+", "-"), False),
    ],
)
def test_digest_ignores_comments_docstrings_and_formatting(tmp_path, other_code, is_same):
    (tmp_path / "a.py").write_text(CODE)
    (tmp_path / "b.py").write_text(other_code)
    assert (hash_syntax_tree(tmp_path / "a.py") == hash_syntax_tree(tmp_path / "b.py")) == is_same


def test_study_depends_on_analyses_and_timed_method_does_not():
    analysis = "stride_anova/analyses/synergy.py"
    assert analysis in find_dependencies("stride_bench.studies.california.measure").sources
    timed_sources = find_dependencies(
        "stride_bench.grid.explain", "stride_bench.methods.stride"
    ).sources
    assert analysis not in timed_sources
    assert "stride_anova/solvers/kernel/fit.py" in timed_sources


def test_reference_shares_no_code_with_a_method():
    sources, packages = find_dependencies("stride_bench.grid.reference")
    assert not [name for name in sources if "stride_anova" in name or "methods" in name]
    assert "shap" not in packages


def test_custom_file_depends_on_local_modules_on_the_path(tmp_path, monkeypatch):
    (tmp_path / "elsewhere/toolkit").mkdir(parents=True)
    (tmp_path / "elsewhere/toolkit/inner.py").write_text("import scipy\n")
    (tmp_path / "method.py").write_text("def explain():\n    from toolkit import inner\n")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    sources, packages = find_dependencies(tmp_path / "method.py")
    assert list(sources) == ["./elsewhere/toolkit/inner.py", "./method.py"]
    assert "scipy" in packages
