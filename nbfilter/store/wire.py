"""Arguments for Lua scripts, whose MessagePack library knows no binary type."""

from typing import Any

import msgspec


def for_lua(value: Any) -> bytes:
    """Encode nested lists, with each bytes value as a MessagePack string."""
    if isinstance(value, bytes):
        return b"\xdb" + len(value).to_bytes(4, "big") + value
    if isinstance(value, list):
        return b"".join([b"\xdd", len(value).to_bytes(4, "big"), *map(for_lua, value)])
    return msgspec.msgpack.encode(value)
