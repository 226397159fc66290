"""The main menu. A student's has at most seven links, and every other page lies under one of them, as a tab."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from django.conf import settings
from django.utils.translation import gettext as _

from accounts import people
from accounts.models import Notice, User
from accounts.templatetags.desk import desk
from courses.templatetags.budgets import to_decide
from jobs.secrets import storing
from jobs.templatetags.job_words import has_login_node

CLUSTER_PAGES = "monitor:* benchmarks:* reports:* planning:*"


@dataclass
class Link:
    view: str
    label: str
    icon: str = ""
    also: str = ""  # These are patterns for the further views during which it is the current one.
    count: int = 0
    tabs: list["Link"] = field(default_factory=list)

    def covers(self, view: str) -> bool:
        return any(fnmatchcase(view, each) for each in (self.view, *self.also.split()))


@dataclass
class Menu:
    main: list[Link]
    manage: list[Link]
    own: Link
    view: str  # This is the view that is being shown.

    @property
    def current(self) -> Link | None:
        """Return the link that the page lies under. A tab's claim comes first, since it is the more exact."""
        links = [*self.manage, self.own, *self.main]
        by_tab = (link for link in links if any(tab.covers(self.view) for tab in link.tabs))
        return next(by_tab, None) or next((link for link in links if link.covers(self.view)), None)

    @property
    def tabs(self) -> list[tuple[Link, bool]]:
        """Return the tabs beside this page, with whether each is the current one. A page of one thing has none."""
        tabs = [(tab, tab.covers(self.view)) for tab in self.current.tabs] if self.current else []
        return tabs if len(tabs) > 1 and any(is_current for _tab, is_current in tabs) else []


def of(user: User, view: str) -> Menu:
    has_cluster = bool(clusters := people.clusters_for(user))
    has_shell = has_cluster and has_login_node(user)
    main = [Link("home", _("Home"), "house")]
    if has_shell:
        main.append(Link("interactive:index", _("Notebooks"), "notebook-pen", "interactive:*"))
    if has_cluster:
        main.append(_jobs(with_cluster=not user.is_admin))
    if has_shell:
        tabs = [Link("files:browse", _("Files")), Link("software:index", _("Software"), also="software:*")]
        main.append(Link("files:browse", _("Files"), "folder", "files:*", tabs=tabs))
    if settings.SITE.takes_requests:
        main.append(Link("courses:index", _("Courses"), "users", "courses:*", len(to_decide(user))))
    main.append(Link("accounts:help", _("Help"), "circle-question-mark", "jobs:report manual*"))
    own = _own(user, has_shell=has_shell, has_secrets=any(map(storing.is_offered, clusters)))
    return Menu(main, _manage(user, has_cluster=has_cluster), own, view)


def _jobs(*, with_cluster: bool) -> Link:
    tabs = [
        Link("jobs:index", _("My jobs")),
        Link("jobs:new", _("New job"), also="jobs:paste workloads:new workloads:publish"),
        Link("jobs:templates", _("Templates"), also="jobs:template"),
    ]
    if with_cluster:
        tabs.append(Link("monitor:nodes", _("Cluster"), also=CLUSTER_PAGES))
    return Link("jobs:index", _("Jobs"), "list", "jobs:detail curves:*", tabs=tabs)


def _own(user: User, *, has_shell: bool, has_secrets: bool) -> Link:
    takes_requests = settings.SITE.takes_requests
    offered = [
        (True, Link("accounts:notices", _("Notices"))),
        (True, Link("accounts:profile", _("Profile"), also="tokens:*")),
        (takes_requests, Link("accounts:access", _("My access"), also="accounts:ask accounts:policy")),
        (has_secrets, Link("jobs:secrets", _("Secrets"))),
        (takes_requests, Link("accounts:keys", _("SSH keys"))),
        (has_shell, Link("accounts:connect", _("Connect"))),
    ]
    tabs = [tab for is_offered, tab in offered if is_offered]
    unread = Notice.objects.filter(user=user, is_read=False).count()
    return Link("accounts:notices", _("Notices and profile"), "user", count=unread, tabs=tabs)


def _manage(user: User, *, has_cluster: bool) -> list[Link]:
    if not user.is_reviewer:
        return []
    site, waiting = settings.SITE, desk(user)
    inbox = Link("accounts:inbox", _("Inbox"), "inbox", "accounts:reports", waiting["inbox"])
    if not user.is_admin:
        return [inbox]
    of_people = "accounts:person accounts:grant accounts:cluster_accounts accounts:many_people"
    offered = [
        (True, inbox),
        (has_cluster, Link("monitor:nodes", _("Cluster"), "server", CLUSTER_PAGES)),
        (True, Link("accounts:people", _("People"), "users", of_people, waiting["stuck"])),
        (True, Link("accounts:audit", _("Audit trail"), "scroll-text")),
        (True, Link("accounts:look", _("Look and texts"), "pencil")),
        (site.takes_requests, Link("lti:platforms", _("Learning platforms"), "app-window", "lti:platform")),
        (site.can_adopt, Link("operations:adopt", _("Adopt"), "link", "operations:hand_over")),
        (True, Link("operations:health", _("Health"), "stethoscope")),
    ]
    return [link for is_offered, link in offered if is_offered]
