"""Django's own ways from a cookie to its user, with the two queries written once."""

from allauth.account import auth_backends
from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.backends import db
from django.contrib.sessions.models import Session
from django.utils import timezone

from accounts.models import User
from clusters.queries import written_once

_session = written_once(lambda key: Session.objects.filter(pk=key))
_user = written_once(lambda user_id: User.objects.filter(pk=user_id, is_active=True))


def sign_out_everywhere(user: User) -> None:
    """Django does not index sign-ins by person, so each is read. Passes to web apps are deleted with them."""
    keys = [row.pk for row in Session.objects.iterator() if row.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=keys).delete()


class SessionStore(db.SessionStore):
    def _get_session_from_db(self) -> Session | None:
        found = next((each for each in _session(self.session_key) if each.expire_date > timezone.now()), None)
        if found is None:
            self._session_key = None
        return found


class Backend(auth_backends.AuthenticationBackend):  # type: ignore[misc]
    def get_user(self, user_id: int) -> User | None:
        return next(iter(_user(user_id)), None)
