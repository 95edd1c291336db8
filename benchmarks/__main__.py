"""`python -m benchmarks [NAME...]` runs the named benchmarks, or every module here that has a `main`."""

import ast
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def has_main(module: Path) -> bool:
    # Parsed, not imported, so that one broken benchmark does not stop the others.
    return any(
        isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "main"
        for node in ast.parse(module.read_bytes()).body
    )


def run(arguments: list[str]) -> int:
    known = [module.stem for module in sorted(FOLDER.glob("[!_]*.py")) if has_main(module)]
    names = " ".join(arguments).replace(",", " ").split() or known
    if unknown := [name for name in names if name not in known]:
        print(f"no benchmark named {', '.join(unknown)}; choose from {', '.join(known)}", file=sys.stderr)
        return 2
    failed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        # A process each, so that none inherits another's heap, threads or event loop.
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=FOLDER.parent).returncode:
            failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
