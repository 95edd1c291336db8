"""`python -m episoded.schemas FOLDER` writes the JSON Schemas of the records and the profile."""

import json
import sys
from pathlib import Path

from episoded.schemas.profile import Profile
from episoded.schemas.records import RECORDS


def generate() -> dict[str, str]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schemas = {name: model.model_json_schema() for name, model in RECORDS.items()}
    schemas["profile"] = Profile.model_json_schema()
    return {f"{name}.json": json.dumps(dialect | schema, indent=2) + "\n" for name, schema in schemas.items()}


if __name__ == "__main__":
    for filename, text in generate().items():
        Path(sys.argv[1], filename).write_text(text, encoding="utf-8")
