"""The layers, the public API, and the package as it is installed."""

import ast
import graphlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import attrs
import pytest

import sansio_mcp

ROOT = Path(__file__).parent.parent
NAMED_TUPLE = {"_replace", "_fields", "_field_defaults"}  # Public, despite their look.
PINNED = Path(__file__).with_name("public_api.txt")


def modules(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        parts = path.relative_to(ROOT / folder).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), parts, ast.parse(path.read_text("utf-8"))


SOURCE = {name: (parts, tree) for folder in ("src", "adapters") for name, parts, tree in modules(folder)}
ADAPTERS = [name for name in SOURCE if name.startswith("sansio_mcp_adapters")]
ENGINE = [name for name in SOURCE if name not in ADAPTERS]


def imports(name):
    """Each (module, name) that a module imports, anywhere in it."""
    parts, tree = SOURCE[name]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = ".".join([*(parts[: -node.level] if node.level else ()), *filter(None, [node.module])])
            for alias in node.names:
                yield (f"{module}.{alias.name}", None) if f"{module}.{alias.name}" in SOURCE else (module, alias.name)


def test_the_engine_imports_no_adapter_and_no_io():
    used = {module.partition(".")[0] for name in ENGINE for module, _ in imports(name)}
    assert "attrs" in used
    assert not used & {
        "sansio_mcp_adapters",
        "asyncio",
        "trio",
        "socket",
        "threading",
        "selectors",
        "subprocess",
        "ssl",
    }


def private_attributes(names, context):
    nodes = (node for name in names for node in ast.walk(SOURCE[name][1]))
    return {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, context) and re.match("_[a-z]", node.attr)
    }


def test_adapters_use_only_the_engines_public_names():
    used = {(module, each) for name in ADAPTERS for module, each in imports(name) if module in ENGINE}
    assert used and used <= {("sansio_mcp", each) for each in [None, *sansio_mcp.__all__]}
    nodes = [node for name in ADAPTERS for node in ast.walk(SOURCE[name][1])]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    assert private_attributes(ADAPTERS, ast.Load) <= own | private_attributes(ADAPTERS, ast.Store) | NAMED_TUPLE


def test_there_is_no_import_cycle():
    graph = {name: {module for module, _ in imports(name) if module in SOURCE} for name in SOURCE}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCE)


def python(*arguments, **options):
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_the_clock_loads_no_more_than_it_needs():
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); open(sys.argv[2], 'w').write(' '.join(sys.modules))"
    read, write = os.pipe()
    python(
        "-c",
        script,
        ROOT / "docs/examples/clock.py",
        f"/dev/fd/{write}",
        input='{"jsonrpc":"2.0","id":1,"method":"tools/list"}',
        pass_fds=[write],
    )
    os.close(write)
    with open(read) as report:
        loaded = set(report.read().split())
    assert "sansio_mcp._server.protocol" in loaded
    lazy = {f"sansio_mcp._{name}" for name in ("values.questions", "wire.asking", "server.sealing", "base.templates")}
    assert lazy <= SOURCE.keys()
    assert not loaded & {*lazy, "jsonschema_rs", "asyncio", "trio", "logging", "hmac", "socket", "ssl"}


def public_objects():
    for name in SOURCE:
        if "._" not in name:
            module = import_module(name)
            for each in sorted(module.__all__):
                yield f"{name}.{each}", (value := getattr(module, each))
                if inspect.isclass(value):
                    for member in sorted({*vars(value), *inspect.get_annotations(value)}):
                        if not member.startswith("_"):
                            yield f"{name}.{each}.{member}", getattr(value, member, None)


def describe(name, value):
    """Names, kinds and defaults. Annotations print differently in each version of Python; mypy holds those."""
    constructor = getattr(value, "__init__", None) if inspect.isclass(value) else value
    if not (inspect.isfunction(constructor) or inspect.ismethod(constructor)):
        return name
    parameters = [
        each.replace(
            annotation=each.empty,
            default=each.default
            if each.default is each.empty or isinstance(each.default, str | int | float | tuple | None)
            else ...,
        )
        for each in inspect.signature(constructor).parameters.values()
        if each.name != "self"
    ]
    return f"{'async ' * inspect.iscoroutinefunction(value)}{name}{inspect.Signature(parameters)}"


def public_api():
    return [describe(name, value) for name, value in public_objects()]


def test_the_public_api_is_as_pinned():
    """After adding to it, run this file as a script. To remove or change a line breaks users."""
    assert public_api() == PINNED.read_text().splitlines()
    assert dir(sansio_mcp) == sorted(sansio_mcp.__all__)
    assert not hasattr(sansio_mcp, "no_such_name")


def test_every_public_class_and_function_has_a_docstring():
    for name, value in public_objects():
        if inspect.isclass(value):
            assert value.__doc__, name
        elif inspect.isroutine(value) or isinstance(value, property):
            assert inspect.getdoc(value), name


def test_values_are_immutable():
    values = [each for name in sansio_mcp.__all__ if attrs.has(each := getattr(sansio_mcp, name))]
    assert len(values) > 30
    for kind in values:
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            kind.__new__(kind).anything = 1


def test_a_users_code_passes_mypy_strict(tmp_path):
    python(
        "-m",
        "mypy",
        "--strict",
        "--config-file=",
        f"--cache-dir={tmp_path}",
        ROOT / "tests/typed_user.py",
        cwd=tmp_path,
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_runs_the_clock(source, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    for folder in ("src", "adapters"):
        shutil.copytree(ROOT / folder, project / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    pip = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        python("-m", "pip", "wheel", *pip, "--wheel-dir", tmp_path, project)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
            subprocess.run(["git", *command.split()], cwd=project, check=True, capture_output=True)
        requirement = f"git+{project.as_uri()}"
    python("-m", "pip", "install", *pip, "--target", site, requirement)
    assert sorted(path.parent.name for path in site.glob("*/py.typed")) == ["sansio_mcp", "sansio_mcp_adapters"]
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert python("-c", "import sansio_mcp_adapters as a; print(a.__file__)", **elsewhere).startswith(str(site))
    last = python(ROOT / "docs/examples/talk_to_clock.py", **elsewhere).splitlines()[-1]
    assert json.loads(last.removeprefix("<- "))["result"]["content"][0]["text"].endswith("+00:00")


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
