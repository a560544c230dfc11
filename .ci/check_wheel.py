"""Build the sdist and from it the wheel, install that in a new environment, and use it there as `smoke.py` does.

Run it with the development environment's Python. The new environment links to the packages in that one which the wheel
asks for, and to no others. So nothing large is installed, and a dependency that is not declared is not found.
"""

from __future__ import annotations

import importlib.metadata
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
import zipfile
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parent.parent
BUNDLE = "share/jupyter/labextensions/jupyterlab-hndl"
COLAB_PINS = ("ipython==7.34.0", "ipykernel==6.17.1")


def run(*command: str | Path, folder: Path, python_path: Path | str = "") -> str:
    environment = {**os.environ, "HNDL_EXTENSION": "require", "PYTHONPATH": str(python_path)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def refuse(fault: str, culprits: Iterable[str]) -> None:
    if found := sorted(culprits):
        sys.exit(f"{fault}: {', '.join(found[:10])}")


def build(scratch: Path) -> Path:
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", scratch, folder=ROOT)
    (sdist,) = scratch.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        products = {"node_modules", "dist", "lib", "_built", ".venv", "__pycache__"}
        refuse("The sdist holds build products", (n for n in archive.getnames() if products & set(Path(n).parts)))
    run("tar", "-xzf", sdist, folder=scratch)
    source = scratch / sdist.name.removesuffix(".tar.gz")
    if (modules := ROOT / "extension" / "node_modules").is_dir():
        (source / "extension" / "node_modules").symlink_to(modules)  # spares a second download
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, folder=source)
    shutil.rmtree(source)
    (wheel,) = scratch.glob("*.whl")
    return wheel


def read(archive: zipfile.ZipFile, ending: str) -> bytes:
    found = [name for name in archive.namelist() if name.endswith(ending)]
    return archive.read(found[0]) if found else sys.exit(f"The wheel lacks {ending}")


def check_contents(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        tracked = run("git", "ls-files", "hndl", folder=ROOT).splitlines()
        built = [f"hndl/_built/{name}" for name in ("hndl.vsix", "output.js", "page.js", "page.css")]
        refuse("The wheel lacks", {*tracked, *built} - set(archive.namelist()))
        read(archive, ".dist-info/licenses/LICENSE")


def check_licences(wheel: Path, scratch: Path) -> None:
    with zipfile.ZipFile(wheel) as archive, zipfile.ZipFile(io.BytesIO(read(archive, "hndl.vsix"))) as vsix:
        notice = read(archive, ".dist-info/licenses/extension/NOTICE.md").decode()
        bundles = {
            "JupyterLab's extension": names_in(read(archive, f"{BUNDLE}/static/third-party-licenses.json")),
            "VS Code's extension": names_in(read(vsix, "dist/third-party-licenses.json")),
            "the page's script": packages_in_page(scratch),
        }
    for bundle, packages in bundles.items():
        refuse(f"extension/NOTICE.md does not name, of {bundle}", (p for p in packages if f"`{p}`" not in notice))


def names_in(licences: bytes) -> set[str]:
    names = {package["name"] for package in json.loads(licences)["packages"]}
    return names or sys.exit("A bundler lists no licences")


def packages_in_page(scratch: Path) -> set[str]:
    """The page's build lists no licences, since it has no packages. esbuild says whether that still holds."""
    folder = ROOT / "extension"
    record = scratch / "page.json"
    flags = ["--bundle", "--format=esm", f"--outdir={scratch / 'page'}", f"--metafile={record}"]
    run(folder / "node_modules" / ".bin" / "esbuild", *folder.glob("page/*.ts"), *flags, folder=folder)
    inputs = json.loads(record.read_bytes())["inputs"]
    return {found[1] for path in inputs if (found := re.match(r".*node_modules/((?:@[^/]+/)?[^/]+)", path))}


def borrow(site: Path, extra: str) -> None:
    """Link `site` to what the HNDL that is installed there requires, with this extra."""
    (own,) = importlib.metadata.distributions(name="hndl", path=[str(site)])
    waiting, seen = [("hndl", extra)], set()
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        package = own if wanted[0] == "hndl" else importlib.metadata.distribution(wanted[0])
        for entry in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            if not os.path.lexists(site / entry):
                (site / entry).symlink_to(str(package.locate_file(entry)))
        for needed in map(Requirement, package.requires or ()):
            if needed.marker is None or needed.marker.evaluate({"extra": wanted[1]}):
                waiting += [(canonicalize_name(needed.name), option) for option in needed.extras or [""]]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        wheel = build(scratch)
        check_contents(wheel)
        check_licences(wheel, scratch)
        home, work = scratch / "environment", scratch / "work"
        venv.create(home, symlinks=True)
        work.mkdir()
        python, site = home / "bin" / "python", Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel, folder=work)
        smoke = shutil.copy(ROOT / ".ci" / "smoke.py", work)
        borrow(site, "")
        print(run(python, smoke, "core", folder=work), end="")
        run(home / "bin" / "hndl", "vscode", "--to", work, folder=work)
        old = scratch / "old"
        run(sys.executable, "-m", "pip", "install", "--target", old, *COLAB_PINS, folder=work)
        print(run(python, smoke, "old-kernel", folder=work, python_path=old), end="")
        borrow(site, "lab")
        print(run(python, smoke, "lab", folder=work), end="")
        colab = ROOT / ".ci" / "colab.py"
        print(run(sys.executable, colab, python, old, folder=work, python_path=ROOT / "tests" / "browser"), end="")


if __name__ == "__main__":
    main()
