import subprocess
import sys

JIT_PREFIX = "from stride_anova._jit.decorators import jit\n\n@jit\n"
CALLEE = JIT_PREFIX + "def inner():\n    return {}\n"
CALLER = "from callee import inner\n" + JIT_PREFIX + "def outer():\n    return inner()\n"


def test_cache_is_invalidated_when_callee_in_other_module_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    for value in ("1", "22"):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, "-c", "import caller; print(caller.outer())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == value
