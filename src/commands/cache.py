"""The result of `cache`: the disk usage of the cache, or of the files that were pruned from it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..report.blocks import Block, Cell, Paragraph, Table, format_count, format_number
from ..report.result import Result
from ..store.cache import CacheFile


@dataclass(frozen=True, repr=False)
class CacheUsage(Result):
    files: tuple[CacheFile, ...]
    pruned: bool = False

    @property
    def bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)

    def build_blocks(self) -> list[Block]:
        size = f"{format_count(len(self.files), 'file')}, {self.bytes / 1e6:,.1f} MB"
        total = Paragraph(f"Deleted {size}." if self.pruned else f"The cache holds {size}.", "strong")
        rows = [
            [Cell(record["kind"]), format_number(record["files"], ","), format_number(record["bytes"] / 1e6, ",.1f")]
            for record in self.to_records()
        ]
        return [Table.from_rows(["Kind", "Files", "MB"], rows), total] if rows else [total]

    def to_json(self) -> Any:
        return {"files": len(self.files), "bytes": self.bytes, "pruned": self.pruned, "kinds": self.to_records()}

    def to_records(self) -> list[dict[str, Any]]:
        sizes_by_kind = defaultdict(list)
        for file in self.files:
            sizes_by_kind[file.kind].append(file.size_bytes)
        largest_first = sorted(sizes_by_kind.items(), key=lambda pair: -sum(pair[1]))
        return [{"kind": kind, "files": len(sizes), "bytes": sum(sizes)} for kind, sizes in largest_first]
