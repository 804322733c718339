"""The layers, the public API, and the package as it is installed."""

import argparse
import ast
import graphlib
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from enum import EnumType
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import attrs
import pytest

import sansio_mcp
from sansio_mcp_adapters import cli

ROOT = Path(__file__).parent.parent
DOCUMENTED = {"_replace", "_fields", "_field_defaults", "_asdict", "_exit"}  # Public, despite their look.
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


MAY_IMPORT = {
    "_base": set(),
    "_values": {"_base"},
    "_wire": {"_base", "_values"},
    "_server": {"_base", "_values", "_wire"},
    "client": {"_base", "_values", "_wire"},
    "testing": {"", "_base", "_values", "_wire", "_server", "client"},
    "": {"_base", "_values", "_wire", "_server"},
}


def layer(module):
    return [*module.split("."), ""][1]


def test_imports_run_one_way():
    edges = {(layer(name), layer(module)) for name in ENGINE for module, _ in imports(name) if module in ENGINE}
    assert {("_server", "_wire"), ("client", "_wire"), ("_values", "_base")} <= edges
    assert [(user, used) for user, used in edges if used != user and used not in MAY_IMPORT[user]] == []


def reaches(tree):
    """Each private attribute that is read, written or named on anything but the object itself."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            owner, name = node.value, node.attr
        elif isinstance(node, ast.Call) and re.fullmatch("(get|set|has|del)attr", ast.unparse(node.func)):
            owner, name = node.args[0], str(getattr(node.args[1], "value", ""))
        else:
            continue
        if re.match("_[a-z]", name) and name not in DOCUMENTED and ast.unparse(owner) not in ("self", "cls", "super()"):
            yield f"{ast.unparse(owner)}.{name}"


@pytest.mark.parametrize("code", ["request._cancelled = True", "self._request._call", "getattr(request, '_call')"])
def test_a_reach_is_found(code):
    assert len(list(reaches(ast.parse(code)))) == 1


def test_adapters_use_only_the_engines_public_names():
    used = {(module, each) for name in ADAPTERS for module, each in imports(name) if module in ENGINE}
    public = {(name, each) for name in ENGINE if "._" not in name for each in [None, *import_module(name).__all__]}
    assert used and used <= public
    own_classes = ["endpoint._site", "sessions._table"]  # Each is in the module that defines it.
    of_httpx2 = ["frame.f_locals.get('self')._network_stream", "client._mounts", "twin._mounts"]  # Reasons are there.
    assert [each for name in ADAPTERS for each in reaches(SOURCE[name][1])] == of_httpx2 + own_classes


def test_there_is_no_import_cycle():
    """Not even among the imports that only a type checker reads."""
    graph = {name: {module for module, _ in imports(name) if module in SOURCE} for name in SOURCE}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCE)


LOOPS_AND_THREADS = re.compile(
    r"(asyncio|trio|anyio|sniffio|concurrent|multiprocessing|_thread|ctypes|msvcrt|fcntl|platform)(\..*)?"
    r"|threading\.(Thread|Timer)|os\.(name|fork|getpid|register_at_fork|killpg)|sys\.platform"
)


def system_names(tree):
    """Each use of an event loop or the operating system's name, and each way to start a thread or notice a fork."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "sys.modules.get":
            names = [str(getattr(node.args[0], "value", ""))]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        else:
            continue
        yield from filter(LOOPS_AND_THREADS.fullmatch, names)


@pytest.mark.parametrize(
    "code", ["import trio", "from threading import Timer", "threading.Thread()", "os.name", "sys.modules.get('trio')"]
)
def test_a_system_name_is_found(code):
    assert len(list(system_names(ast.parse(code)))) == 1


def test_only_io_knows_event_loops_threads_and_systems():
    found = {name: set(system_names(SOURCE[name][1])) for name in ADAPTERS}
    for library in "asyncio", "trio":  # Each of these two adapters takes its library's streams.
        name = f"sansio_mcp_adapters.{library}"
        found[name] = {each for each in found[name] if not each.startswith(library)}
    assert {name: used for name, used in found.items() if used and "._io." not in name} == {}
    for single in "threading.Thread", "os.register_at_fork", "os.getpid":
        assert len([name for name, used in found.items() if single in used]) == 1, single


def python(*arguments, **options):
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_the_clock_loads_no_more_than_it_needs(tmp_path):
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); open(sys.argv[2], 'w').write(' '.join(sys.modules))"
    python(
        "-c",
        script,
        ROOT / "docs/examples/clock.py",
        tmp_path / "loaded",
        input='{"jsonrpc":"2.0","id":1,"method":"tools/list"}',
    )
    loaded = set((tmp_path / "loaded").read_text("utf-8").split())
    lazy = [
        *(f"sansio_mcp._server.{name}" for name in ("state.rounds", "state.sealing", "state.observers", "app.wrapper")),
        *(f"sansio_mcp._wire.{name}" for name in ("asking", "reading", "validation")),
        *(f"sansio_mcp.{name}" for name in ("_values.questions", "_values.extensions", "_base.templates", "client")),
        *(f"sansio_mcp_adapters.{name}" for name in ("client", "http", "toolbox", "tasks", "driver")),
        *("jsonschema_rs", "cattrs", "asyncio", "trio", "logging", "hmac", "socket", "ssl", "subprocess"),
    ]
    assert "sansio_mcp._server.stream.protocol" in loaded
    assert [name for name in lazy if name not in SOURCE and not find_spec(name)] == []  # Or it could never fail.
    assert loaded.isdisjoint(lazy)


def public_objects():
    for name in SOURCE:
        if "._" not in name:
            module = import_module(name)
            for each in sorted(module.__all__):
                yield f"{name}.{each}", (value := getattr(module, each))
                if inspect.isclass(value):
                    for member in sorted({member for base in value.__mro__ for member in own_members(value, base)}):
                        yield f"{name}.{each}.{member}", getattr(value, member, None)


def own_members(cls, base):
    """A public base of the same module lists its members itself."""
    is_listed_apart = base.__module__ == cls.__module__ and "._" not in base.__module__ and base.__name__[0] != "_"
    if base is not cls and (is_listed_apart or not base.__module__.startswith("sansio_mcp")):
        return []
    return [each for each in [*vars(base), *inspect.get_annotations(base)] if not each.startswith("_")]


def forms(name, value):
    """How it is pinned today; and then each older form that it still serves, without its latest keyword options.

    A form has names, kinds and defaults. Annotations print differently in each version of Python; mypy holds those.
    """
    constructor = getattr(value, "__init__", None) if inspect.isclass(value) else value
    if isinstance(value, EnumType) or not (inspect.isfunction(constructor) or inspect.ismethod(constructor)):
        yield name
        return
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
    rest = [each for each in parameters if each.kind is each.VAR_KEYWORD]
    named = parameters[: len(parameters) - len(rest)]
    while True:
        for ending in rest, []:
            yield f"{'async ' * inspect.iscoroutinefunction(value)}{name}{inspect.Signature(named + ending)}"
        if not named or named[-1].kind is not named[-1].KEYWORD_ONLY or named.pop().default is inspect.Parameter.empty:
            return


def command_line(parser):
    """Each command, and each of its flags."""
    yield parser.prog
    for action in parser._actions:
        yield from (f"{parser.prog} {flag}" for flag in action.option_strings if flag not in ("-h", "--help"))
        for command in action.choices.values() if action.nargs == argparse.PARSER else ():
            yield from command_line(command)


def public_api():
    return [*(next(forms(name, value)) for name, value in public_objects()), *command_line(cli._parser())]


def test_the_public_api_is_as_pinned():
    """After adding to it, run this file as a script. No line may ever leave the pinned file."""
    pinned = set(PINNED.read_text().splitlines())
    older_forms = {form for name, value in public_objects() for form in forms(name, value)}
    assert pinned - older_forms - set(public_api()) == set()
    assert set(public_api()) - pinned == set()
    assert dir(sansio_mcp) == sorted(sansio_mcp.__all__)
    assert not hasattr(sansio_mcp, "no_such_name")


def test_public_classes_report_a_public_module():
    classes = {name: value for name, value in public_objects() if inspect.isclass(value)}
    assert classes["sansio_mcp.LocalProtocolError"].__module__ == "sansio_mcp"
    assert [name for name, value in classes.items() if re.match(r"sansio_mcp.*\._", value.__module__)] == []


def test_every_public_class_and_function_has_a_docstring():
    for name, value in public_objects():
        if inspect.isclass(value):
            assert value.__doc__, name
        elif inspect.isroutine(value) or isinstance(value, property):
            assert inspect.getdoc(value), name


def test_every_public_name_is_in_the_manual():
    pages = [page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md") if page.stem != "reference"]
    words = set(re.findall(r"\w+", " ".join(pages)))
    names = [f"{name}.{each}" for name in SOURCE if "._" not in name for each in import_module(name).__all__]
    assert [name for name in names if name.rpartition(".")[2] not in words] == []


def test_values_are_immutable():
    values = [each for name in sansio_mcp.__all__ if attrs.has(each := getattr(sansio_mcp, name))]
    assert len(values) > 30
    for kind in values:
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            kind.__new__(kind).anything = 1


@pytest.mark.slow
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
@pytest.mark.slow
def test_the_installed_package_runs_the_clock_and_the_command_line(source, tmp_path):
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
    clock = shlex.join([sys.executable, str(ROOT / "docs/examples/clock.py")])
    assert python(site / "bin/sansio-mcp", "call", clock, "now", **elsewhere).endswith("+00:00\n")


if __name__ == "__main__":
    lines = {*PINNED.read_text().splitlines(), *public_api()}
    PINNED.write_text("".join(f"{each}\n" for each in sorted(lines, key=lambda each: each.removeprefix("async "))))
