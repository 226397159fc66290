"""Django's own ways from a cookie to its user, with the two queries written once."""

from allauth.account import auth_backends
from django.contrib.sessions.backends import db
from django.contrib.sessions.models import Session
from django.utils import timezone

from accounts.models import User
from clusters.queries import written_once

_session = written_once(lambda key: Session.objects.filter(pk=key))
_user = written_once(lambda user_id: User.objects.filter(pk=user_id, is_active=True))


class SessionStore(db.SessionStore):
    def _get_session_from_db(self) -> Session | None:
        found = next((each for each in _session(self.session_key) if each.expire_date > timezone.now()), None)
        if found is None:
            self._session_key = None
        return found


class Backend(auth_backends.AuthenticationBackend):  # type: ignore[misc]
    def get_user(self, user_id: int) -> User | None:
        return next(iter(_user(user_id)), None)
