"""The groups that a message's features come in. Each is declared here, and only here.

A stored lesson or receipt has its features group after group, and says which version made them.
So groups keep their order, and to change what the reader gives, FEATURE_VERSION is raised.
docs/internals/development.md has the recipe for a new kind of feature.
"""

from typing import Annotated, Generic, Literal, NamedTuple, TypeVar, get_args, get_type_hints

T = TypeVar("T")

FEATURE_VERSION = 3
UNSEEN_PREFIX = "hidden:"
"""Stands before an unseen word when it is shown. The word is counted as it is anywhere else."""
DOCUMENT_BORDER = "document:attached"
"""In the sequence of a message's words, it stands before and after each text of a document."""

Section = Literal["sender", "headers", "label", "opening", "rest", "links", "markup", "files"]
SECTIONS: tuple[Section, ...] = get_args(Section)
Worth = Literal["route_worth", "fragment_worth", "document_worth"]
Tally = Literal["reader_tally", "authentication_tally"]


class Group(NamedTuple):
    since: int
    """The first FEATURE_VERSION that had it."""
    section: Section | None = None
    """Where its features count. Without one, they count only where the scorer asks for them."""
    worth: Worth | None = None
    """The fitted constant that says how much each of its features counts. None means 1."""
    tally: Tally | None = "reader_tally"
    """What counts the lessons that could have had such features. None takes it that all could."""


class Groups(NamedTuple, Generic[T]):
    """One value for each group. No feature is in two: all but words start with their kind."""

    sender: Annotated[T, Group(since=1, section="headers", tally=None)]
    """The From address, if there is one."""
    headers: Annotated[T, Group(since=1, section="headers", tally=None)]
    route: Annotated[T, Group(since=1, section="headers", worth="route_worth", tally=None)]
    """The words of the Received fields."""
    domain: Annotated[T, Group(since=2, section="headers")]
    """The registered domain of the sender, if there is one."""
    name: Annotated[T, Group(since=2, section="headers")]
    """The sender's display name, if there is one."""
    impersonation: Annotated[T, Group(since=2, section="sender")]
    authentication: Annotated[T, Group(since=2, section="sender", tally="authentication_tally")]
    """What our own servers found."""
    failure: Annotated[T, Group(since=2, section="sender", tally="authentication_tally")]
    """One feature, if they found that the sender is not who From says."""
    verified_domain: Annotated[T, Group(since=3, section="sender", tally="authentication_tally")]
    """One feature, if they verified a domain that is no mailbox provider's."""
    forgery: Annotated[T, Group(since=3)]
    """Signs with a starting weight: of a false origin, or of a harmful file."""
    false_name: Annotated[T, Group(since=3)]
    """The same, of a name that poses as another's."""
    look_alike: Annotated[T, Group(since=3)]
    """The same, of a domain."""
    subject: Annotated[T, Group(since=2, section="label", tally=None)]
    subject_letters: Annotated[T, Group(since=2, section="label", worth="fragment_worth")]
    from_letters: Annotated[T, Group(since=2, section="label", worth="fragment_worth")]
    opening_words: Annotated[T, Group(since=1, section="opening", tally=None)]
    opening_style: Annotated[T, Group(since=1, section="opening", tally=None)]
    opening_fragments: Annotated[
        T, Group(since=1, section="opening", worth="fragment_worth", tally=None)
    ]
    later_words: Annotated[T, Group(since=1, section="rest", tally=None)]
    document_words: Annotated[T, Group(since=3)]
    """Those that the body does not show. DOCUMENT_BORDER is first, unless all files are damaged.

    They have no section, because each document's text has an opinion of its own.
    """
    unseen_words: Annotated[T, Group(since=2)]
    """Hidden, or shown by only some mail programs. They count only in a passage, never for ham."""
    link_hosts: Annotated[T, Group(since=2, section="links", tally=None)]
    link_words: Annotated[T, Group(since=2)]
    """Retired: only older lessons have any. The words and forms of links' paths."""
    link_texts: Annotated[T, Group(since=2, section="links")]
    markup: Annotated[T, Group(since=2, section="markup", tally=None)]
    styles: Annotated[T, Group(since=2, section="markup")]
    structure: Annotated[T, Group(since=1, section="markup", tally=None)]
    measures: Annotated[T, Group(since=2)]
    """Retired too: the numbers of words, links and images."""
    document_hosts: Annotated[T, Group(since=3, section="files", tally=None)]
    """Of the documents' links, unless the body has them too."""
    document_signs: Annotated[
        T, Group(since=3, section="files", worth="document_worth", tally=None)
    ]
    document_hashes: Annotated[
        T, Group(since=3, section="files", worth="document_worth", tally=None)
    ]
    """One for each file."""
    document_wording: Annotated[
        T, Group(since=3, section="files", worth="document_worth", tally=None)
    ]
    """One hash of all that the documents say and link to, but for numbers, if they say enough."""

    # The rest are no evidence by themselves, and are not shown. The scorer asks the model about
    # them to learn what to make of the others.
    likenesses: Annotated[T, Group(since=2)]
    """Spellings that the sender's domain shares with those that look like it."""
    domain_pieces: Annotated[T, Group(since=2)]
    """The same for the parts of a name with hyphens. They are never taught."""
    domain_readings: Annotated[T, Group(since=3)]
    """The domains that the sender's can be misread as. They are never taught either."""
    like_known_domain: Annotated[T, Group(since=2, section="sender")]
    """One feature, which counts only if the model shows that it is true of the sender."""
    known_name_new_address: Annotated[T, Group(since=2, section="sender")]
    """Another such."""
    forgery_source: Annotated[T, Group(since=3)]
    """One feature for the signs in `forgery` together with the address."""
    reader_tally: Annotated[T, Group(since=2)]
    """READER_MARKERS, in every message. Each counts the lessons of its version or a later one."""
    authentication_tally: Annotated[T, Group(since=2)]
    """One marker, which counts the lessons in which our servers gave results."""
    bait: Annotated[T, Group(since=3)]
    """One hash of its links' domains and its files, if it has any. Near copies share it."""
    own_links: Annotated[T, Group(since=3)]
    """One feature, if a link leads to the sender's domain."""


GROUPS: Groups[Group] = Groups._make(
    [get_args(hint)[1] for hint in get_type_hints(Groups, include_extras=True).values()]
)
FIRST_UNSHOWN = Groups._fields.index("likenesses")

if max(group.since for group in GROUPS) > FEATURE_VERSION:
    raise ValueError("a group is newer than FEATURE_VERSION: raise that")

LAYOUTS: dict[int, tuple[str, ...]] = {
    version: tuple(name for name, group in GROUPS._asdict().items() if group.since <= version)
    for version in range(1, FEATURE_VERSION + 1)
}
"""The groups of each version."""


def _tallied_by(tally: Tally) -> list[int]:
    return [place for place, group in enumerate(GROUPS) if group.section and group.tally == tally]


_TALLIED_VERSIONS = sorted({GROUPS[place].since for place in _tallied_by("reader_tally")})
READER_MARKERS = [f"marker:reader-{version}" for version in _TALLIED_VERSIONS]
TALLIED: dict[Tally, list[list[int]]] = {
    "reader_tally": [
        [place for place in _tallied_by("reader_tally") if GROUPS[place].since == version]
        for version in _TALLIED_VERSIONS
    ],
    "authentication_tally": [_tallied_by("authentication_tally")],
}
"""For each marker of a tally, the places of the groups that go by it."""
