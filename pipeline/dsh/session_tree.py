"""Walks the tree of sessions, their subagents and their side conversations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar


class TreeNode(Protocol):
    """A session with an optional parent."""

    @property
    def id(self) -> str:
        """Return the session id."""

    @property
    def parent(self) -> str | None:
        """Return the parent's id for a subagent or a side conversation. A fork is independent of its source."""


M = TypeVar("M", bound=TreeNode)


def index_children(members: Sequence[TreeNode]) -> dict[str, list[int]]:
    """Return the indexes in `members` of each session's children, keyed by the parent's id."""
    children = defaultdict(list)
    for index, member in enumerate(members):
        if member.parent is not None:
            children[member.parent].append(index)
    return children


def collect_descendants(
    members: Sequence[TreeNode], children: dict[str, list[int]], root_indexes: Iterable[int], visited: set[int]
) -> list[int]:
    """Return the indexes of `root_indexes` and their descendants, parents first.

    Indexes in `visited` are skipped, and the returned ones are added to it.
    """
    indexes = [head for head in root_indexes if head not in visited]
    visited.update(indexes)
    for index in indexes:
        child_indexes = [child for child in children.get(members[index].id, ()) if child not in visited]
        visited.update(child_indexes)
        indexes.extend(child_indexes)
    return indexes


def group_family_indexes(members: Sequence[TreeNode]) -> list[list[int]]:
    """Partition the indexes of `members` into families, parents first. A member without its parent is a root."""
    children = index_children(members)
    member_ids = {member.id for member in members}
    seen: set[int] = set()
    # A cycle has no root, so its members sort last and the first of them serves as the root.
    starts = sorted(range(len(members)), key=lambda index: members[index].parent in member_ids)
    return [collect_descendants(members, children, [start], seen) for start in starts if start not in seen]


def group_families(members: Sequence[M]) -> list[list[M]]:
    """Partition `members` into families, parents first."""
    return [[members[index] for index in family] for family in group_family_indexes(members)]
