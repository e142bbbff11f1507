"""The chain of versions: the original, a changed copy, what advice made, a stage."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from oxinb.widgets.subject import Subject


class Origin(Enum):
    OPENED = auto()
    COPY = auto()
    ADVICE = auto()
    STAGE = auto()
    JOINED = auto()


@dataclass(frozen=True, eq=False)
class Version:
    """A model, with the version that it was made from. `name` is that of the fix, the copy or the stage."""

    subject: Subject
    origin: Origin = Origin.OPENED
    name: str = ""
    before: "Version | None" = None

    @cached_property
    def key(self) -> Hashable:
        """The same for the same content, reached in the same way."""
        return self.before and self.before.key, self.origin, self.name, self.subject.content

    @property
    def id(self) -> str:
        """Names it in the page."""
        return f"{hash(self.key):x}"

    @property
    def lineage(self) -> Iterator["Version"]:
        """From the original down to itself."""
        if self.before:
            yield from self.before.lineage
        yield self

    @property
    def root(self) -> "Version":
        return next(self.lineage)

    @property
    def original(self) -> Subject | None:
        """What a changed copy is held against."""
        return self.before.subject if self.before and self.origin is Origin.COPY else None

    @property
    def label(self) -> str:
        prefixes = {Origin.COPY: "copy ", Origin.STAGE: "stage ", Origin.JOINED: "followed by "}
        return prefixes.get(self.origin, "") + self.name if self.before else self.subject.model.name

    @property
    def via(self) -> str:
        """How it came from the original, for the label of a run."""
        steps = (f"after {each.name}" if each.origin is Origin.ADVICE else each.label for each in self.lineage)
        return ", ".join(list(steps)[1:])

    @property
    def stem(self) -> str:
        """For the names of its files."""
        if self.before and self.origin in (Origin.ADVICE, Origin.STAGE):
            return f"{self.before.stem}-{self.name}"
        return self.subject.stem

    def rewritten(self) -> dict[Subject, Subject]:
        """Those in its lineage whose files have been written again, each with what they hold now."""
        found = {each.subject: each.subject.reread() for each in self.lineage}
        return {old: new for old, new in found.items() if new is not old}

    def renewed(self, rewritten: Mapping[Subject, Subject]) -> "Version | None":
        """With the files as they are now. None for a fix or a stage of content that is gone."""
        before = self.before and self.before.renewed(rewritten)
        if self.before and (
            before is None or (self.origin in (Origin.ADVICE, Origin.STAGE) and before.key != self.before.key)
        ):
            return None
        return Version(rewritten.get(self.subject, self.subject), self.origin, self.name, before)
