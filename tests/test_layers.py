"""The package keeps to the layers that docs/architecture.md lists."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
NEUROIMAGING = {"bids", "nibabel", "nilearn", "nipype", "templateflow"}
BASE = ("__init__", "records", "atomic", "errors", "lazy")


def test_imports_point_down():
    table = (ROOT / "docs/architecture.md").read_text().split("## Making a change")[0]
    layers = [*re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE), *BASE]
    upward = []
    for path in (ROOT / "dreamr_bids").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            name = re.match(r"dreamr_bids\.(\w+)", getattr(node, "module", None) or "")
            if name and layers.index(name[1]) < layers.index(own):
                upward.append(f"{own}/{path.name} imports {name[1]}")
    assert not upward


def test_the_tensor_layers_load_no_neuroimaging_package():
    code = """
import importlib, pkgutil, sys
import dreamr_bids.arrays, dreamr_bids.bayes
for package in (dreamr_bids.models, dreamr_bids.explain, dreamr_bids.bayes):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "dreamr_bids.explain.methods.dime" in loaded
    assert not loaded & NEUROIMAGING


def test_every_package_lists_names_that_exist():
    packages = [p.parent.relative_to(ROOT) for p in (ROOT / "dreamr_bids").rglob("__init__.py")]
    for package in (importlib.import_module(".".join(path.parts)) for path in packages):
        names = getattr(package, "__all__", ())
        assert names or package.__name__.endswith(("methods", "formats")), package
        assert not [name for name in names if inspect.ismodule(getattr(package, name))]


def test_the_paths_that_the_manual_names_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`([a-z_]+/[\w/]+\.py)`", page)
    assert len(named) > 20
    assert not [name for name in named if not (ROOT / "dreamr_bids" / name).is_file()]
