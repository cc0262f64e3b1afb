"""The rules of docs/architecture.md that the import contract does not check."""

import ast
import re
from collections import Counter
from pathlib import Path

import cfstats as cf

ROOT = Path(cf.__file__).parent
SOURCE = {path: path.read_text("utf-8") for path in ROOT.rglob("*.py")}


def test_no_folder_has_over_twenty_files():
    assert max(Counter(path.parent for path in SOURCE).values()) <= 20


def test_a_class_name_has_one_meaning():
    nodes = (node for text in SOURCE.values() for node in ast.parse(text).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_results_do_not_probe_their_models():
    probes = re.compile(r"(?:has|get)attr\((?:\w+\.)*(?:model|origin|results|row)\b")
    layers = {ROOT / "results", ROOT / "present"}
    assert [
        p.name for p, text in SOURCE.items() if p.parent in layers and probes.search(text)
    ] == []


def test_the_effects_module_points_at_the_equations():
    (named,) = re.findall(r"`cfstats/([\w/]+\.py)`", cf.models.effect.__doc__)
    first_screen = "\n".join(SOURCE[ROOT / named].splitlines()[:50])
    assert "a.T * a.h + a.w * (a.f - a.h)" in first_screen
