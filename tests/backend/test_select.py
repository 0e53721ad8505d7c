import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.only_on("torch")
ROOT = Path(__file__).parents[2]


def run(code, home, installed=(), **variables):
    """Run Python with nothing but hxzoo and empty stand-ins for the `installed` packages."""
    for name in (*installed, "keras"):
        (home / f"{name}.py").touch()
    environment = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(home)]), "KERAS_HOME": str(home)}
    command = [sys.executable, "-S", "-c", code]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("installed", "configured", "expected"),
    [
        (["jax"], None, "jax"),
        (["jax"], "tensorflow", "jax"),
        (["jax", "tensorflow", "torch"], None, "tensorflow"),
        (["jax", "torch"], None, "torch"),
        (["jax", "torch"], "jax", "jax"),
    ],
)
def test_an_installed_backend_is_chosen_and_nothing_written(
    installed, configured, expected, tmp_path
):
    if configured:
        (tmp_path / "keras.json").write_text(json.dumps({"backend": configured}))
    result = run("import hxzoo, os; print(os.environ['KERAS_BACKEND'])", tmp_path, installed)
    assert (result.stdout.strip(), result.stderr) == (expected, "")
    assert (tmp_path / "keras.json").exists() == bool(configured)


def test_without_a_backend_it_says_what_to_install(tmp_path):
    assert "pip install torch" in run("import hxzoo", tmp_path).stderr
    result = run("import hxzoo", tmp_path, ["torch"], KERAS_BACKEND="jax")
    assert "KERAS_BACKEND is 'jax', which is not installed" in result.stderr


def test_importing_installs_no_hook(tmp_path):
    code = "import sys; before = [*sys.meta_path]; import hxzoo; print(sys.meta_path == before)"
    assert run(code, tmp_path, ["torch"]).stdout.strip() == "True"


def test_listing_presets_imports_nothing_heavy():
    code = "import sys, hxzoo.cli; hxzoo.cli.main(['list']); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "phbcos_resnet_tiny_n3_imagenette" in output
    assert not {"keras", "torch", "jax", "tensorflow", "numpy"} & set(output.split())
