"""Zip the compiled extension as `hndl/_built/hndl.vsix`. Run it after `npm run build`, as the build hook does.

Microsoft's packer, vsce, needs a newer Node than the rest of the build.
"""

from __future__ import annotations

import json
import re
import runpy
import zipfile
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parent.parent
TARGET = ROOT / "hndl" / "_built" / "hndl.vsix"
PATTERNS = ("dist/*", "syntaxes/*.json", "icons/*", "language-configuration.json", "launch.py", "README.md")
CONTENT_TYPES = {
    "js": "application/javascript",
    "json": "application/json",
    "md": "text/markdown",
    "py": "text/plain",
    "svg": "image/svg+xml",
    "txt": "text/plain",
    "vsixmanifest": "text/xml",
}


def pack() -> None:
    package = json.loads((FOLDER / "package.json").read_bytes())
    package["version"] = version()
    files = {path.relative_to(FOLDER).as_posix(): path for pattern in PATTERNS for path in sorted(FOLDER.glob(pattern))}
    files["LICENSE.txt"] = ROOT / "LICENSE"
    files["NOTICE.md"] = FOLDER.parent / "NOTICE.md"
    contents = {
        "[Content_Types].xml": content_types().encode(),
        "extension.vsixmanifest": manifest(package).encode(),
        "extension/package.json": json.dumps(package, indent=2).encode(),
        **{f"extension/{name}": path.read_bytes() for name, path in files.items()},
    }
    TARGET.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(TARGET, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)  # with no date, so that the same source gives the same file
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def version() -> str:
    """HNDL's own, as the three numbers that VS Code wants."""
    own = runpy.run_path(str(ROOT / "hndl" / "_version.py"))["__version__"]
    release = re.split(r"\.?[^\d.]", own)[0].split(".")
    return ".".join([*release, "0", "0"][:3])


def content_types() -> str:
    entries = "".join(f'<Default Extension=".{end}" ContentType="{kind}"/>' for end, kind in CONTENT_TYPES.items())
    return f'<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">{entries}</Types>'


def manifest(package: dict[str, Any]) -> str:
    return f"""<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{package["name"]}" Version="{package["version"]}"
      Publisher="{package["publisher"]}"/>
    <DisplayName>{escape(package["displayName"])}</DisplayName>
    <Description>{escape(package["description"])}</Description>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Assets><Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json"/></Assets>
</PackageManifest>
"""


if __name__ == "__main__":
    pack()
