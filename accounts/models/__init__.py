from accounts.models.access import AccessRequest, Grant, Note, Terms, Vote
from accounts.models.adoption import Adoption, ListedPerson, Resident
from accounts.models.cluster import Account, Drift, SshKey, Withdrawal
from accounts.models.people import REVIEWING_ROLES, ApiToken, Notice, Role, SignInLink, User
from accounts.models.records import AuditEvent, ProblemReport

__all__ = [
    "REVIEWING_ROLES",
    "AccessRequest",
    "Account",
    "Adoption",
    "ApiToken",
    "AuditEvent",
    "Drift",
    "Grant",
    "ListedPerson",
    "Note",
    "Notice",
    "ProblemReport",
    "Resident",
    "Role",
    "SignInLink",
    "SshKey",
    "Terms",
    "User",
    "Vote",
    "Withdrawal",
]
