"""Installs the project's dependencies into a cache, then runs a command with them on PATH or prints their prefix.

It starts from the standard library alone. Each cache entry is named after a hash of what it holds, so a change to
the dependency files gives a new entry and never disturbs a build that uses the old one.
"""

import argparse
import asyncio
import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036 (make starts this file with whatever Python the machine has)
    sys.exit("qfuse needs Python 3.11 or later; choose one with `make PYTHON=...`")

import tomllib

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# The extension module compiles against the environment's headers, so its Python must match this one.
PYTHON_SPEC = f"python {sys.version_info.major}.{sys.version_info.minor}.*"


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qfuse"
    return Path(os.environ.get("QFUSE_CACHE") or default).absolute()


def cached(name: str, contents: list[str], install: Callable[[Path], None]) -> Path:
    """Returns the cache entry that holds `contents`, calling `install` first unless an earlier call finished."""
    digest = hashlib.sha256("\n".join(contents).encode()).hexdigest()[:12]
    entry = cache_root() / f"{name}-{digest}"
    finished = entry / ".finished"
    if finished.exists():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{entry}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Installing {name} into {entry} (once)", file=sys.stderr)
            # Environments record their own path, so they are built in place; an interrupted one starts over.
            shutil.rmtree(entry, ignore_errors=True)
            install(entry)
            finished.touch()
    return entry


def run(*command: str | Path) -> None:
    """Runs a set-up step. Standard output is kept free for the prefix."""
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(f"Set-up failed at: {' '.join(map(str, command))}")


def pip_install(python: str | Path, *arguments: str | Path) -> None:
    run(python, "-m", "pip", "install", "--quiet", *arguments)


def make_rattler_importable() -> None:
    if importlib.util.find_spec("rattler"):
        return
    requirements = [name for name in PROJECT["build-system"]["requires"] if name.startswith("py-rattler")]

    def install(target: Path) -> None:
        # Distributions split pip and ensurepip off from Python; either of them will do.
        if importlib.util.find_spec("pip"):
            pip_install(sys.executable, "--target", target, *requirements)
        elif importlib.util.find_spec("ensurepip"):
            with tempfile.TemporaryDirectory() as scratch:
                venv.create(scratch, with_pip=True, symlinks=True)
                pip_install(Path(scratch, "bin", "python"), "--target", target, *requirements)
        else:
            sys.exit(f"{sys.executable} has neither pip nor ensurepip; install python3-pip or python3-venv")

    sys.path.insert(0, str(cached("installer", [PYTHON_SPEC, *requirements], install)))


def conda_environment(name: str, file: Path) -> Path:
    """Installs the packages that `file` lists from conda-forge, with this Python's version unless it names one."""
    lines = (line.strip() for line in file.read_text().splitlines())
    specs = [line.removeprefix("- ") for line in lines if line.startswith("- ")]
    if not any(spec.split()[0] == "python" for spec in specs):
        specs.insert(0, PYTHON_SPEC)

    async def solve_and_install(prefix: Path) -> None:
        make_rattler_importable()
        import rattler

        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())

    return cached(name, specs, lambda prefix: asyncio.run(solve_and_install(prefix)))


def group_requirements(group: str) -> list[str]:
    requirements = []
    for item in PROJECT["dependency-groups"][group]:
        requirements += [item] if isinstance(item, str) else group_requirements(item["include-group"])
    return requirements


def python_environment(group: str, base: Path, inherit: bool) -> Path:
    """Installs one of pyproject.toml's dependency groups into a venv, which may inherit the packages of `base`."""
    requirements = group_requirements(group)

    def install(prefix: Path) -> None:
        run(base / "bin" / "python", "-m", "venv", *(["--system-site-packages"] if inherit else []), prefix)
        pip_install(prefix / "bin" / "python", "--no-compile", *requirements)

    return cached(group, [str(base), *requirements], install)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, help="a conda environment file to use instead of the toolchain")
    parser.add_argument("--group", choices=PROJECT["dependency-groups"], help="Python packages to add")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    if options.environment:
        prefixes = [conda_environment(options.environment.stem, options.environment)]
    else:
        prefixes = [conda_environment("toolchain", ROOT / "environment.yml")]
    if options.group:
        prefixes.insert(0, python_environment(options.group, prefixes[0], inherit=bool(options.environment)))

    if not options.command:
        print(prefixes[0])
        return
    os.environ["PATH"] = os.pathsep.join([*(str(prefix / "bin") for prefix in prefixes), *os.get_exec_path()])
    os.execvp(options.command[0], options.command)


if __name__ == "__main__":
    main()
