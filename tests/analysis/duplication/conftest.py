import pytest

from episoded.analysis.duplication import ScanOptions
from episoded.analysis.duplication.detection import detect
from episoded.analysis.duplication.project.descriptor import DEFAULT_PATH

DESCRIPTOR = """\
## Steps
- `pack | Pack Parcel | parcel_pack | /parcels/{id}/pack/`
- `ship | Ship | parcel_ship | /parcels/{id}/ship/`
## Extra labels
- Ship Abroad — only some parcels
- Weigh & Pay
## Text-file globs
- **/*
## Routes
- `page_prefix | parcels`
- `api_prefix | api/v2`
"""


class Project:
    """A synthetic project on disk."""

    def __init__(self, root):
        self.root = root
        self.descriptor = root / DEFAULT_PATH
        self.write({DEFAULT_PATH: DESCRIPTOR})

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def declare(self, text):
        self.descriptor.write_text(self.descriptor.read_text() + text)

    def scan(self, files=None, **options):
        self.write(files or {})
        return detect(ScanOptions(**{"roots": [self.root]} | options))

    def everything(self, files, **options):
        """Each value with a hit, however few layers hold it."""
        return {found.value: found for found in self.scan(files, min_active_owners=0, **options).findings}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "shop")
