"""What one part of a page shows, and when it was drawn. The page holds this as a signed token."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass

from django.core import signing

from core.live import topics
from core.models import Topic

Source = tuple[str, ...]  # Names something that grows with nobody to announce it, such as a log.
SizeOf = Callable[[int, Source], int | None]  # Gives a source's size for a user, or None while that is not known.


@dataclass(frozen=True)
class Watch:
    version: int
    drawn_at: float
    topics: list[str]
    lifetime: float | None = None  # In seconds, for what changes with time alone.
    source: Source = ()
    size: int | None = None

    def token(self, user_id: int) -> str:
        return _signer(user_id).sign_object(astuple(self), compress=True)

    @classmethod
    def from_token(cls, token: str, user_id: int) -> "Watch":
        """Raise BadSignature for a token that the portal did not give to this user."""
        return cls(*_signer(user_id).unsign_object(token))

    def is_outdated(self, known: Mapping[str, Topic], now: float) -> bool:
        """Tell whether to fetch the part. Once true it stays true, so a token kept after access ends tells no more."""
        for topic in filter(None, map(known.get, [topics.RESTART, *self.topics])):
            if topic.name.startswith(topics.TIME_PREFIX):  # Only silence is news: the poller has stopped.
                if self.drawn_at < (topic.announced_at + topics.STALE_AFTER).timestamp() <= now:
                    return True
            elif topic.version > self.version:
                return True
        return self.lifetime is not None and abs(now - self.drawn_at) >= self.lifetime

    def has_grown(self, user_id: int, size_of: SizeOf) -> bool:
        size = size_of(user_id, tuple(self.source)) if self.source else None
        return size not in (None, self.size)


def _signer(user_id: int) -> signing.Signer:
    return signing.Signer(salt=f"live:{user_id}")
