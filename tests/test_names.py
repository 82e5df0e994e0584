"""One name means one thing: no two modules define a class or a type alias of the same name."""

import ast
import re
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "kubestow"

SHARED = {
    # Released names.
    "Device": {"agent/devices/plugin.py", "api/dra.py"},  # the second is the DRA API's name
    "Machine": {"autoscaler/provider.py", "agent/machine.py"},
}


def type_names(module):
    for node in module.body:
        match node:
            case ast.ClassDef(name=name):
                yield name
            case ast.Assign(value=ast.Call(func=ast.Name("TypeVar" | "ParamSpec"))):
                pass
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                if re.fullmatch(r"_?[A-Z]\w*[a-z]\w*", name):
                    yield name


def test_no_type_name_is_defined_twice():
    modules = defaultdict(set)
    for file in SOURCE.rglob("*.py"):
        if not file.stem.endswith("_pb2"):
            for name in type_names(ast.parse(file.read_text())):
                modules[name].add(file.relative_to(SOURCE).as_posix())
    assert {name: files for name, files in modules.items() if len(files) > 1} == SHARED
