"""Installs each library apart from the others, so that none imports, or scans, what another brought."""

import json
import shutil
import sys
import tomllib
import venv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from processes import BenchmarkError, output_of
from report import progress

BENCHMARKS = Path(__file__).resolve().parent
ROOT = BENCHMARKS.parent
SERVERS = BENCHMARKS / "servers"
INSTALLED = ROOT / ".venv" / "benchmarks"


def require(program: str, advice: str) -> None:
    if shutil.which(program) is None:
        raise BenchmarkError(f"{program} is not on PATH. {advice}")


@dataclass(frozen=True)
class Environment:
    name: str
    requirements: tuple[str, ...]
    reported: tuple[str, ...]
    """The packages whose versions bear on the figures."""

    @cached_property
    def folder(self) -> Path:
        """Installs on first use, and again when the requirements have changed."""
        folder = INSTALLED / self.name
        receipt, wanted = folder / "installed.txt", "\n".join(self.requirements)
        if not receipt.exists() or receipt.read_text() != wanted:
            progress(f"installing {self.name}")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            self.install(folder)
            receipt.write_text(wanted)
        return folder

    def install(self, folder: Path) -> None:
        raise NotImplementedError

    def command(self, script: Path) -> list[str | Path]:
        raise NotImplementedError

    def versions(self) -> dict[str, str]:
        raise NotImplementedError


class PythonEnvironment(Environment):
    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    def install(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        output_of([sys.executable, "-m", "pip", "--python", folder, "install", "--compile", *self.requirements])

    def command(self, script: Path) -> list[str | Path]:
        return [self.python, script]

    def versions(self) -> dict[str, str]:
        program = "import importlib.metadata, sys; print(*map(importlib.metadata.version, sys.argv[1:]))"
        return dict(zip(self.reported, output_of([self.python, "-c", program, *self.reported]).split(), strict=True))


class NodeEnvironment(Environment):
    def install(self, folder: Path) -> None:
        require("npm", "Install it with Node.js 20 or later.")
        output_of(["npm", "install", "--no-package-lock", "--ignore-scripts", "--prefix", folder, *self.requirements])

    def command(self, script: Path) -> list[str | Path]:
        require("node", "Install Node.js 20 or later.")
        return ["node", shutil.copy(script, self.folder)]  # Node looks for packages beside the script.

    def versions(self) -> dict[str, str]:
        manifests = {name: self.folder / "node_modules" / name / "package.json" for name in self.reported}
        packages = {name: json.loads(manifest.read_text())["version"] for name, manifest in manifests.items()}
        return packages | {"Node.js": output_of(["node", "--version"]).strip().removeprefix("v")}


def compile_checkout() -> None:
    """pip compiles what it installs, but the checkout is only linked to."""
    output_of([sys.executable, "-m", "compileall", "-q", ROOT / "src", ROOT / "adapters", BENCHMARKS])


_UVICORN = ("uvicorn", "h11", "httptools", "uvloop")
# Named again beside the checkout, so that a change to them is a change of requirements.
_DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

OURS = PythonEnvironment(
    "sansio-mcp",
    ("--editable", f"{ROOT}[http,trio]", *_DEPENDENCIES, *_UVICORN),
    ("sansio-mcp", "attrs", "cattrs", "jsonschema-rs", "msgspec", "trio", "httpx2", *_UVICORN),
)
PYTHON_SDK = PythonEnvironment("mcp", ("mcp>=2.4,<3", *_UVICORN), ("mcp", "pydantic", *_UVICORN))
FASTMCP = PythonEnvironment("fastmcp", ("fastmcp>=4", "uvloop"), ("fastmcp", "mcp", "uvloop"))
MCPATOM = PythonEnvironment("mcpatom", ("mcpatom>=0.3",), ("mcpatom",))
TYPESCRIPT_SDK = NodeEnvironment("typescript", ("@modelcontextprotocol/server@2",), ("@modelcontextprotocol/server",))
