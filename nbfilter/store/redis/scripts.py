"""Every Lua script, put together from the files in lua/, and the encoding of their arguments.

Redis has no imports, so a file that uses another's functions is put behind it.
"""

import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any, Literal

import msgspec

# MessagePack's first bytes for values whose length follows in 32 bits.
_STRING, _ARRAY, _MAP = b"\xdb", b"\xdd", b"\xdf"


def _start(kind: bytes, length: int) -> bytes:
    return kind + length.to_bytes(4, "big")


def for_lua(value: Any) -> bytes:
    """Encode nested lists and structs, with each bytes value as a MessagePack string.

    Redis's Lua knows no binary type. A struct becomes a table by field names, and None nil.
    """
    if isinstance(value, bytes):
        return _start(_STRING, len(value)) + value
    if isinstance(value, list):
        return b"".join([_start(_ARRAY, len(value)), *map(for_lua, value)])
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        pairs = [msgspec.msgpack.encode(name) + for_lua(each) for name, each in fields.items()]
        return b"".join([_start(_MAP, len(pairs)), *pairs])
    return msgspec.msgpack.encode(value)


class Script:
    def __init__(
        self,
        files: Sequence[str],
        function: str | None = None,
        flag: Literal["no-writes", "allow-oom"] | None = None,
    ) -> None:
        """It runs one `function` of the last file, or else that file itself.

        Without a flag, a Redis that is full refuses to start it.
        """
        folder = resources.files(__package__) / "lua"
        parts = [f"#!lua flags={flag}" if flag else "#!lua"]
        parts += [(folder / f"{name}.lua").read_text(encoding="utf-8") for name in files]
        self.source = "\n".join([*parts, f"return {function}()" if function else ""])
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        self.only_reads = flag == "no-writes"


IDENTIFY = Script(["opening"], "identify", "no-writes")
OPEN = Script(["opening"], "open", "allow-oom")
CHECK_WRITABLE = Script(["opening"], "check_writable", "allow-oom")
LEASE = Script(["opening"], "lease", "allow-oom")

_CHANGING = ["cells", "changing_cells", "records"]
READ = Script(["cells", "read"], flag="no-writes")
COMMIT = Script([*_CHANGING, "commit"])
COMMIT_WHEN_FULL = Script([*_CHANGING, "commit"], flag="allow-oom")
DROP_FEATURES = Script([*_CHANGING, "pruning"], "drop_features", "allow-oom")
DROP_RECORDS = Script([*_CHANGING, "pruning"], "drop_records", "allow-oom")

_MODEL = ["cells", "records", "model"]
MEASURE = Script(_MODEL, "measure", "no-writes")
COUNT_OUTDATED = Script(_MODEL, "count_outdated", "no-writes")
NOTE_MIXED = Script(_MODEL, "note_mixed", "allow-oom")
FETCH_FIELDS = Script(_MODEL, "fetch_fields", "no-writes")

ASK_CLAIM = Script([*_CHANGING, "import"], "ask_claim", "allow-oom")
PUT_CELLS = Script([*_CHANGING, "import"], "put_cells")
SWAP = Script([*_CHANGING, "import"], "swap", "allow-oom")

ADMIT = Script(["users"], "admit")
RECORDS_NAMING = Script(["users"], "records_naming", "no-writes")
TRACES_UNDER = Script(["users"], "traces_under", "no-writes")
MEET_DOMAINS = Script(["users"], "meet_domains")
CORRESPOND = Script(["users"], "correspond")
SYNC_TURN = Script(["users"], "sync_turn")
COUNT_OUTGOING = Script(["brakes"], "count", "allow-oom")
RELEASE = Script(["brakes"], "release", "allow-oom")
CHANGE_MOVE = Script(["moves"])

WRITE_BATCH = Script(["batch"])
SEARCH = Script(["history"], "search", "no-writes")
INDEX_OLDER = Script(["history"], "index_older", "allow-oom")
COPY_PAGE = Script(["history"], "copy_page", "allow-oom")

ENLIST = Script(["workers"], "enlist", "allow-oom")
REQUEST = Script(["workers"], "request", "allow-oom")
ANSWER = Script(["workers"], "answer", "allow-oom")
