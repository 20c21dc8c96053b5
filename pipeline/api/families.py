"""Groups listed sessions into families, and sorts and pages them so that a family is one row."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from pipeline.dsh.session_tree import TreeNode
from pipeline.search.listing import TreeNodeT, fold_families


class SizedNode(TreeNode, Protocol):
    """A session with its size in bytes."""

    @property
    def size(self) -> int:
        """Return the size of the session's files."""


SizedNodeT = TypeVar("SizedNodeT", bound=SizedNode)


class Family(NamedTuple, Generic[TreeNodeT]):
    """A session and its listed descendants."""

    # A session, or the id of one that is not among those folded.
    head: TreeNodeT | str
    descendants: list[TreeNodeT]


def list_members(item: TreeNodeT | Family[TreeNodeT]) -> list[TreeNodeT]:
    """Return the sessions of one item that `fold_subagents` returned, head first."""
    if not isinstance(item, Family):
        return [item]
    return item.descendants if isinstance(item.head, str) else [item.head, *item.descendants]


class FamilyIndex:
    """The root and the totals of each family among `sessions`, whether or not a filter lists all of its members."""

    def __init__(self, sessions: Iterable[SizedNode]) -> None:
        children = [session for session in sessions if session.parent]
        self.root_ids = _find_root_ids({child.id: child.parent or "" for child in children})
        self._counts, self._sizes = Counter[str](), Counter[str]()
        for child in children:
            self._counts[self.root_ids[child.id]] += 1
            self._sizes[self.root_ids[child.id]] += child.size

    def compute_totals(self, item: SizedNodeT | Family[SizedNodeT]) -> tuple[int, int]:
        """Return the session count and the size of `item`. A root session counts with all of its descendants."""
        members = list_members(item)
        if (first := members[0]).parent:
            return len(members), sum(member.size for member in members)
        return 1 + self._counts[first.id], first.size + self._sizes[first.id]


def _find_root_ids(parent_ids: Mapping[str, str]) -> dict[str, str]:
    """Return the id of the topmost ancestor of each key of `parent_ids`. In a cycle, one member serves as the root."""
    root_ids: dict[str, str] = {}
    for session_id in parent_ids:
        path: set[str] = set()
        ancestor_id = session_id
        while ancestor_id in parent_ids and ancestor_id not in root_ids and ancestor_id not in path:
            path.add(ancestor_id)
            ancestor_id = parent_ids[ancestor_id]
        root_ids |= dict.fromkeys(path, root_ids.get(ancestor_id, ancestor_id))
    return root_ids


def fold_subagents(
    sessions: Sequence[TreeNodeT], *, best_first: bool = False, root_ids: Mapping[str, str] | None = None
) -> Sequence[TreeNodeT | Family[TreeNodeT]]:
    """Group `sessions` into families.

    A family takes the position of its head or, with `best_first`, of its first member. `root_ids` joins members whose
    connecting ancestors are not in `sessions`.
    """
    if not any(session.parent for session in sessions):
        return sessions
    roots, descendants = fold_families(sessions)
    groups: list[tuple[str, list[TreeNodeT]]] = []
    members_by_root_id: dict[str, list[TreeNodeT]] = {}
    for root in roots:
        root_id = (root_ids or {}).get(root.id) or root.parent or root.id
        subtree = [root, *descendants.get(root.id, ())]
        members = members_by_root_id.get(root_id)
        # A second copy of a root session has a row of its own.
        if members is None or not (root.parent or members[0].parent):
            members_by_root_id.setdefault(root_id, subtree)
            groups.append((root_id, subtree))
        elif root.parent:
            members += subtree
        else:
            members[:0] = subtree
    if best_first:
        rank = {id(session): index for index, session in enumerate(sessions)}
        groups.sort(key=lambda group: min(rank[id(session)] for session in group[1]))
    return [_build_family(root_id, members) for root_id, members in groups]


def _build_family(root_id: str, members: list[TreeNodeT]) -> TreeNodeT | Family[TreeNodeT]:
    first, *others = members
    if not others:
        return first
    return Family(root_id, members) if first.parent else Family(first, others)


def sort_families(
    sessions: Sequence[SizedNodeT], index: FamilyIndex, sort: str, *, best_first: bool = False
) -> Sequence[SizedNodeT | Family[SizedNodeT]]:
    """Fold the already sorted `sessions`. If `sort` is "size", order the families by their total size instead."""
    families = fold_subagents(sessions, best_first=best_first, root_ids=index.root_ids)
    return sorted(families, key=lambda item: -index.compute_totals(item)[1]) if sort.lower() == "size" else families
