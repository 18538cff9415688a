"""Where the kit's files are, both where it is packed and where it is run."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "gpu-kit"
WHEELS = FOLDER / "wheels"
ARCHIVE = ROOT / "build" / "gpu-kit.tar.gz"
