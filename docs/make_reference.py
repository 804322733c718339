"""Writes reference.md from the docstrings: `python docs/make_reference.py`. A test checks that it is up to date."""

import ast
import inspect
import re
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).parent.parent
FILES = {
    ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("src", "adapters")
    for path in (ROOT / folder).rglob("*.py")
}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
INTRODUCTION = """# API reference

Every public name, made from the docstrings by `python docs/make_reference.py`. A name that is not here is private.
"""


@cache
def tree_of(module):
    return ast.parse(FILES[module].read_text("utf-8"))


def statements(body):
    """Each statement of a body, with the string that follows it, if any."""
    for node, following in pairwise([*body, None]):
        if isinstance(node, ast.If | ast.With):
            yield from statements(node.body)
        else:
            text = following.value if isinstance(following, ast.Expr) else None
            yield node, inspect.cleandoc(text.value) if isinstance(text, ast.Constant) else ""


def name_of(node):
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
    return getattr(target, "name", None) or getattr(target, "id", "")


def find(module, name):
    """Where a name is defined, through any imports: its module, its statement and the string after that."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    for node, text in reversed(list(statements(tree_of(module).body))):
        if name_of(node) == name:
            return module, node, text
        if isinstance(node, ast.ImportFrom) and name in (each.name for each in node.names):
            source = resolve_name("." * node.level + (node.module or ""), package)
            return find(source, name) if source in FILES else None
    return None


def code(node):
    return re.sub(r"'([A-Z][^']*)'", r"\1", ast.unparse(node))


def parameters(function):
    shown = re.sub(r"=_\w+", "=...", code(function.args))  # A private name tells the reader nothing.
    return re.sub(r"^(self|cls)(, |$)", "", shown)


def one_line(text):
    return " ".join((text or "").split())


def fields_of(cls):
    """The constructor that attrs or NamedTuple made."""
    shown = []
    for each in inspect.signature(cls).parameters.values():
        is_plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_plain else "=..."
        shown += ["*"] * (each.kind is each.KEYWORD_ONLY and "*" not in shown) + [each.name + default]
    return ", ".join(shown)


def members(module, cls):
    """Its own, and those of its private bases."""
    found = {}
    for base in cls.bases:
        if name_of(base).startswith("_") and (place := find(module, name_of(base))):
            found |= members(*place[:2])
    for node, text in statements(cls.body):
        if not any(isinstance(each, ast.Attribute) for each in getattr(node, "decorator_list", ())):  # A setter.
            found[name_of(node)] = node, text
    return found


def member(node, text, inherited):
    if not isinstance(node, FUNCTIONS):
        form = name_of(node) + (f": {code(node.annotation)}" if isinstance(node, ast.AnnAssign) else "")
    elif any("property" in code(each) for each in node.decorator_list):
        form, text = f"{node.name}: {code(node.returns)}", ast.get_docstring(node)
    else:
        form, text = signature(node), ast.get_docstring(node) or inspect.getdoc(inherited)
    return f"- `{form}` {one_line(text)}".rstrip()


def signature(function):
    prefix = "async " * isinstance(function, ast.AsyncFunctionDef)
    return f"{prefix}{function.name}({parameters(function)}) -> {code(function.returns)}"


def entry(public_module, name):
    module, node, text = find(public_module, name)
    value = getattr(import_module(public_module), name)
    if isinstance(node, FUNCTIONS):
        return [f"`{signature(node)}`", ast.get_docstring(node)]
    if not isinstance(node, ast.ClassDef):
        return [f"`{name} = {code(node.value)}`" * isinstance(node.value, ast.BinOp | ast.Subscript), text]
    found = members(module, node)
    bases = [name_of(each) for each in node.bases if re.match("[A-Z]", name_of(each))]
    head = f"A subclass of `{bases[0]}`." if bases else ""
    if "__init__" in found:
        head = f"`{name}({parameters(found['__init__'][0])})` {head}"
    elif hasattr(value, "__attrs_attrs__") or hasattr(value, "_fields"):
        head = f"`{name}({fields_of(value)})`"
    listed = [member(*each, getattr(value, key, None)) for key, each in found.items() if re.match("[^_]", key)]
    return [head.strip(), ast.get_docstring(node), "\n".join(listed)]


def reference():
    modules = sorted(name for name in FILES if "._" not in name)
    parts = [INTRODUCTION.strip(), "\n".join(f"- [`{name}`](#{name.replace('.', '')})" for name in modules)]
    for module in modules:
        parts += [f"## {module}", ast.get_docstring(tree_of(module))]
        for name in sorted(import_module(module).__all__):
            parts += [f"### {name}", *entry(module, name)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    (ROOT / "docs/reference.md").write_text(reference(), "utf-8")
