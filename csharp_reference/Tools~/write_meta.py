"""Write the .meta file that Unity needs beside each file and folder of this package, where one is missing."""

import uuid
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def assets(folder: Path) -> Iterator[Path]:
    """What Unity imports. It skips names that start with a dot or end with a tilde."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and not path.name.endswith(("~", ".meta")):
            yield path
            if path.is_dir():
                yield from assets(path)


def write_missing(package: Path) -> list[Path]:
    written = []
    for asset in assets(package):
        meta = asset.with_name(f"{asset.name}.meta")
        if not meta.exists():
            guid = uuid.uuid5(uuid.NAMESPACE_URL, f"gradpack/{asset.relative_to(package).as_posix()}").hex
            folder = "folderAsset: yes\n" if asset.is_dir() else ""
            meta.write_text(f"fileFormatVersion: 2\nguid: {guid}\n{folder}", newline="\n")
            written.append(meta)
    return written


if __name__ == "__main__":
    for path in write_missing(PACKAGE):
        print(path)
