"""Reads and writes checkpoints: tensors and plain values, under a format version."""

import io
import zipfile
from typing import Any

import torch

from reid_layers.core.files import PathLike, written_whole

FORMAT = "reid_layers checkpoint"
# 2 adds `peaks` and `mirrors` to the backbone, which a reader of 1 would pass over in silence.
FORMAT_VERSION = 2
MAX_BYTES = 64 << 30
# Torch does not compress, and weights that were zipped again shrink by a tenth.
_MOST_COMPRESSION, _SMALL_BYTES = 20, 64 << 20


def encoded(contents: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **contents}, buffer)
    return buffer.getvalue()


def write(path: PathLike, content: bytes) -> None:
    with written_whole(path) as scratch:
        scratch.write_bytes(content)


def check_archive(archive: zipfile.ZipFile) -> None:
    entries = archive.infolist()
    size, packed = (sum(getattr(e, key) for e in entries) for key in ("file_size", "compress_size"))
    if size > min(MAX_BYTES, _MOST_COMPRESSION * packed + _SMALL_BYTES):
        raise ValueError(f"it unpacks to {size:,} bytes, far more than weights would")
    # Torch does not verify the checksums that it writes.
    if damaged := archive.testzip():
        raise ValueError(f"{damaged} fails its checksum")


def decoded(content: bytes, name: PathLike) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_archive(archive)
        contents = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file raises a dozen kinds
        raise ValueError(f"{name} is damaged, or not a checkpoint of reid_layers") from error
    return checked(contents, name)


def is_checkpoint(contents: Any) -> bool:
    return isinstance(contents, dict) and contents.get("format") == FORMAT


def checked(contents: Any, name: PathLike) -> dict[str, Any]:
    if not is_checkpoint(contents):
        raise ValueError(f"{name} is not a checkpoint of reid_layers")
    if contents.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{name} has format version {contents.get('format_version')}, which needs a newer "
            f"reid_layers; this reads {FORMAT_VERSION}"
        )
    return contents
