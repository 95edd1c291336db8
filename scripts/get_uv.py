"""Fetches the uv that uv.lock pins: `python scripts/get_uv.py TARGET`.

It uses only the standard library, because Debian's Python comes without pip and ensurepip.
"""

import hashlib
import io
import os
import platform
import sys
import tomllib
import urllib.request
import zipfile
from pathlib import Path


def pinned_wheel(lock: Path) -> dict[str, str]:
    packages = tomllib.loads(lock.read_text(encoding="utf-8"))["package"]
    (uv,) = (package for package in packages if package["name"] == "uv")
    system = {"darwin": "macosx", "linux": "manylinux" if platform.libc_ver()[0] == "glibc" else "musllinux"}
    for wheel in uv["wheels"]:
        name = wheel["url"].rpartition("/")[2]
        if system.get(sys.platform, sys.platform) in name and name.endswith(f"_{platform.machine()}.whl"):
            return wheel
    sys.exit(f"uv.lock has no uv for {sys.platform} on {platform.machine()}; install uv and run make UV=uv")


def main(target: Path) -> None:
    wheel = pinned_wheel(Path(__file__).parent.parent / "uv.lock")
    try:
        with urllib.request.urlopen(wheel["url"], timeout=120) as response:
            content = response.read()
    except OSError as error:
        sys.exit(f"cannot fetch {wheel['url']}: {error}; check the network, or install uv and run make UV=uv")
    if f"sha256:{hashlib.sha256(content).hexdigest()}" != wheel["hash"]:
        sys.exit(f"{wheel['url']} does not match its hash in uv.lock; try again")
    archive = zipfile.ZipFile(io.BytesIO(content))
    (program,) = (name for name in archive.namelist() if name.endswith("/scripts/uv"))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{os.getpid()}")
    draft.write_bytes(archive.read(program))
    draft.chmod(0o755)
    draft.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
