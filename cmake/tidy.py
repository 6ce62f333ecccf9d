"""Runs clang-tidy over the project's sources, or those that are named, in the environment of linter.yml.

The linter is newer than the compiler, whose precompiled headers it cannot read. So it gets its own.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("cli", "cmake", "python", "src", "tests")
COMPILERS_HEADERS = re.compile(r" -Winvalid-pch .*cmake_pch\.hxx(?= )")


def precompile(entry: dict[str, str], output: Path) -> None:
    """Repeats the command that precompiled some headers for the build."""
    compiler, *arguments = shlex.split(entry["command"])
    arguments[arguments.index("-o") + 1] = str(output)
    # Under the compiler's name, clang finds the same standard library and system root.
    command = [compiler, "-no-canonical-prefixes", "-resource-dir", resource_folder(), *arguments, "-O1"]
    subprocess.run(command, executable="clang++-22", cwd=entry["directory"], check=True)


def resource_folder() -> str:
    return subprocess.check_output(["clang++-22", "-print-resource-dir"], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*", default=[ROOT / folder for folder in FOLDERS])
    options = parser.parse_args()
    entries = json.loads((options.build / "compile_commands.json").read_text())
    wanted = [path.resolve() for path in options.files]
    sources = [entry for entry in entries if any(map(Path(entry["file"]).resolve().is_relative_to, wanted))]
    if not sources:
        sys.exit("the build compiles none of those files")

    with tempfile.TemporaryDirectory() as scratch:
        for source in sources:
            target = "test_headers" if "test_headers.dir" in source["command"] else "standard_headers"
            if not (headers := Path(scratch, f"{target}.pch")).exists():
                precompile(next(each for each in entries if f"{target}.dir/cmake_pch" in each["file"]), headers)
            source["command"] = COMPILERS_HEADERS.sub("", source["command"])
            source["command"] += f" -O1 -Xclang -include-pch -Xclang {shlex.quote(str(headers))}"
        Path(scratch, "compile_commands.json").write_text(json.dumps(sources))
        sys.exit(subprocess.run(["run-clang-tidy", "-quiet", "-p", scratch], check=False).returncode)


if __name__ == "__main__":
    main()
