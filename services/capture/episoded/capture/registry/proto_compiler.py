"""Turns Protobuf schemas into file descriptors, so that reading a body needs no compiler."""

import asyncio
import base64
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from episoded.capture.registry.stored import SchemaUnavailable

if TYPE_CHECKING:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

_MAIN = "episoded-main.proto"
# A registry knows these by heart, and so never lists them as references. Only their numbers and types matter here.
_CONFLUENT = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/types/decimal.proto": 'syntax = "proto3"; import public "confluent/type/decimal.proto";',
    "confluent/meta.proto": """syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }"""
    + "".join(
        f"extend google.protobuf.{kind.title().replace('_', '')}Options {{ Meta {kind}_meta = 1088; }}"
        for kind in ("file", "message", "field", "enum", "enum_value")
    ),
}


async def compile_texts(main: str, references: dict[str, str]) -> list[str]:
    """For a registry's schemas. Each is .proto text, or a descriptor in base64, as some clients register them."""
    _require_extra()
    with tempfile.TemporaryDirectory(prefix="episoded-proto-") as folder:
        compiled = []
        for name, text in (references | {_MAIN: main}).items():
            if descriptor := _as_descriptor(text):
                descriptor.name = name
                compiled.append(descriptor)
            else:
                _write(Path(folder), name, text)
        return await _compile(_MAIN, [Path(folder)], compiled)


async def compile_file(path: Path) -> list[str]:
    """A .proto file's imports are looked for in its folder, and in each folder above that."""
    _require_extra()
    if path.suffix == ".proto":
        return await _compile(path.name, list(path.absolute().parents), [])
    return _parts_of(path.read_bytes())


def message_names(part: str) -> list[str]:
    """The full names of a file's top-level message types."""
    file = _as_descriptor(part)
    return [f"{file.package}.{each.name}".lstrip(".") for each in file.message_type] if file else []


def _require_extra() -> None:
    if find_spec("grpc_tools") is None:
        raise SchemaUnavailable("reading Protobuf needs an extra: pip install 'episoded[protobuf]'")


def _as_descriptor(text: str) -> "FileDescriptorProto | None":
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.message import DecodeError

    try:
        return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (ValueError, DecodeError):
        return None


def _write(folder: Path, name: str, text: str) -> None:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise SchemaUnavailable(f"a schema imports {name!r}, which is not a plain relative path")
    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise SchemaUnavailable(
            f"cannot write {name!r} for the Protobuf compiler: {error.strerror}"
        ) from None


async def _compile(main: str, folders: list[Path], compiled: Iterable["FileDescriptorProto"]) -> list[str]:
    from google.protobuf.descriptor_pb2 import FileDescriptorSet
    from google.type import date_pb2

    compiled = list(compiled)
    with tempfile.TemporaryDirectory(prefix="episoded-proto-") as scratch:
        given, result, known = Path(scratch, "given"), Path(scratch, "result"), Path(scratch, "known")
        given.write_bytes(FileDescriptorSet(file=compiled).SerializeToString())
        for name, text in _CONFLUENT.items():
            _write(known, name, text)
        # The compiler adds the folder of google/protobuf/ by itself. That of google/type/ is in another package.
        places = [*folders, known, f"google/type={Path(date_pb2.__file__).parent}"]
        options = [f"--descriptor_set_out={result}", "--include_imports", *(f"-I{each}" for each in places)]
        if compiled:
            await _run([*options, *_built_in_imports(compiled), "google/protobuf/any.proto"])
            given.write_bytes(result.read_bytes() + given.read_bytes())  # joined bytes are one longer set
            options.append(f"--descriptor_set_in={given}")
        await _run([*options, main])
        return _parts_of(result.read_bytes())


def _built_in_imports(files: list["FileDescriptorProto"]) -> set[str]:
    imported = {name for file in files for name in file.dependency} - {file.name for file in files}
    return {name for name in imported if name.startswith(("google/", "confluent/"))}


async def _run(arguments: list[str]) -> None:
    """In a process of its own, because the compiler prints its errors and does not return them."""
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *arguments]
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    _, errors = await process.communicate()
    if process.returncode:
        raise SchemaUnavailable(
            f"the schema does not compile: {' '.join(errors.decode(errors='replace').split())[:300]}"
        )


def _parts_of(descriptor_set: bytes) -> list[str]:
    from google.protobuf.descriptor_pb2 import FileDescriptorSet
    from google.protobuf.message import DecodeError

    try:
        files = FileDescriptorSet.FromString(descriptor_set).file
    except DecodeError:
        files = None
    if not files:
        raise SchemaUnavailable("it is not an .avsc file, a .proto file or a descriptor set")
    return [base64.b64encode(file.SerializeToString()).decode() for file in files]
