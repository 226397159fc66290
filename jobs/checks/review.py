"""Runs all the checks for one user on one cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

from django.utils.translation import gettext as _

from accounts import credentials, limits, people
from accounts.models import User
from clusters.site import Cluster
from jobs.checks import (
    gpu_signs,
    gpu_use,
    mending,
    offline,
    on_cluster,
    placeholders,
    resources,
    session_link,
    variables,
)
from jobs.checks.problem import ERROR, NOTE, Draft, Problem, Question
from jobs.fitting import Fit
from jobs.secrets import moving
from schedulers.errors import Refused, SchedulerError, Unavailable
from schedulers.slurm import prepare, rest_job
from schedulers.slurm.directives import Directive, ScriptError
from schedulers.slurm.render import shell_path
from schedulers.slurm.script import Request


@dataclass(frozen=True)
class Proposal:
    """A job that has not been submitted."""

    user: User
    cluster: Cluster
    script: str
    folder: str = ""

    @property
    def login(self) -> str:
        return people.login_name(self.user, self.cluster)

    def fit(self, request: Request) -> Fit:
        return Fit(self.cluster, limits.of(self.user, self.cluster), request)


@dataclass(frozen=True)
class Review:
    problems: list[Problem]
    is_partial: bool  # The login node did not answer, so files, modules and environments went unchecked.
    fit: Fit | None = None

    @property
    def holds_back(self) -> bool:
        """Return whether to stop before submitting."""
        return any(problem.holds_back for problem in self.problems)

    @property
    def can_be_mended(self) -> bool:
        return any(problem.questions or mending.is_safe(problem) for problem in self.problems)

    @property
    def questions_first(self) -> list[Problem]:
        """Return the problems as a page lists them, so that no field is hidden below a long list."""
        return sorted(self.problems, key=lambda problem: not problem.questions)

    @property
    def questions(self) -> list[Question]:
        return [question for problem in self.problems for question in problem.questions]


def _as_submitted(problem: Problem) -> Problem:
    """The portal corrects line ends and a byte-order mark when it sends a script, so they stop nothing here."""
    return replace(problem, severity=NOTE) if problem.code in ("crlf", "bom", "cr") else problem


def _for_person(problem: Problem, proposal: Proposal, fit: Fit) -> Problem:
    """Return the problem with this person's own values for its placeholders, or with the way to their terminal."""
    if problem.session:
        return replace(problem, session_url=session_link.address(proposal.fit(problem.session)))
    if not problem.questions:
        return problem
    accounts = sorted(fit.rights.accounts, key=lambda name: name != fit.rights.default_account)
    usual = fit if fit.account in accounts else proposal.fit(replace(fit.request, directives=_without_account(fit)))
    best = usual.best_partition(fit.gpu_type or None, fit.gpu_count)
    known = {
        "mail-user": [proposal.user.email],
        "username": [proposal.login],
        "account": accounts,
        "partition": [partition.name for partition in sorted(usual.open_partitions, key=lambda one: one != best)],
    }
    return replace(problem, questions=tuple(placeholders.with_choices(one, known) for one in problem.questions))


def _without_account(fit: Fit) -> dict[str, Directive]:
    return {name: directive for name, directive in fit.request.directives.items() if name != "account"}


def review(proposal: Proposal, *, run: on_cluster.Run = credentials.run_once) -> Review:
    """Check a job. `run` runs a command on the login node."""
    cluster, rights = proposal.cluster, limits.of(proposal.user, proposal.cluster)
    try:
        draft = Draft(proposal.script, home=rights.home)
    except Refused as error:
        return Review([Problem("too-large", ERROR, 1, str(error))], False)
    fit = Fit(cluster, rights, draft.request)
    of_text = list(offline.check_text(proposal.script, draft))
    in_doubt = {one.key for one in of_text if variables.may_be_inherited(draft, one)}
    found, is_partial = on_cluster.Findings(), bool(rights.state.error)
    try:
        if not is_partial:
            found = on_cluster.check(
                draft, cluster, as_user=proposal.login, folder=proposal.folder, run=run, asks_profile=bool(in_doubt)
            )
    except SchedulerError:
        is_partial = True
    if is_partial:  # The look that is made before the job is sent will tell.
        of_text = [replace(one, severity=NOTE) if one.key in in_doubt else one for one in of_text]
    elif any(one.key in in_doubt and one.subject in found.exported for one in of_text):
        draft.inherited = found.exported
        of_text = list(offline.check_text(proposal.script, draft))
    has_slices = bool(fit.gpu_types) and all(gpu_type.is_slice for gpu_type in fit.gpu_types)
    problems = [_for_person(_as_submitted(one), proposal, fit) for one in of_text]
    unrelated = {"no-shebang", "conda-hook", "unknown-option", "no-program", "idle-nodes", "container-without-gpu"}
    unrelated |= {"torchrun-nodes", "array-past-list"}
    faulty_lines = {problem.line for problem in problems if problem.holds_back and problem.code not in unrelated}
    further = [*resources.check(draft, fit, knows_groups=bool(rights.home)), *found.problems]
    further += _check_transport(fit, draft)
    problems += [problem for problem in further if problem.line not in faulty_lines]
    problems += moving.check(proposal.user, cluster, draft.text)
    problems += gpu_use.check(draft, has_slices, _offer(fit), found.sources)
    return Review(offline.ordered(problems), is_partial, fit)


def _offer(fit: Fit) -> gpu_signs.Offer:
    if fit.gpu_count or not fit.nodes or not fit.open_partitions:
        return gpu_signs.Offer()
    has_gpus = [any(node.gpus for node in fit.rights.nodes([partition])) for partition in fit.open_partitions]
    here = any(node.gpus for node in fit.nodes)
    return gpu_signs.Offer(any(has_gpus), here, all(has_gpus), None if here else fit.moved_to(None, 1))


def review_without_waiting(proposal: Proposal) -> Review:
    """Make the checks that need no answer from the cluster. The review is partial if the job calls for others."""

    def do_not_run(*_arguments: object, **_options: object) -> NoReturn:
        raise Unavailable

    return review(proposal, run=do_not_run)


def apply_fix(proposal: Proposal, key: str) -> str:
    """Return the script after the fix of the problem with this key. It is unchanged if the problem has gone."""
    problems = review(proposal).problems
    fixes = {f"other:{problem.key}": problem.other_fix for problem in problems}
    fix = next((problem.fix for problem in problems if problem.key == key), fixes.get(key))
    if fix and fix.make_folder:
        command = f"mkdir -p -- {shell_path(fix.make_folder)}"
        result = credentials.web_shell(proposal.cluster).run(command, as_user=proposal.login)
        if result.status:
            raise Refused(_("The folder could not be made: %s") % result.stderr)
    return fix.edit() if fix and fix.edit else proposal.script


def fill_in(proposal: Proposal, answers: Mapping[str, str]) -> str:
    """Return the script with these answers, by their questions' keys, in the place of its placeholders."""
    return placeholders.fill(proposal.script, review_without_waiting(proposal).questions, answers)


def fix_all(proposal: Proposal, answers: Mapping[str, str]) -> mending.Mended:
    """Fill in the answers, and apply every safe fix. The login node is asked only once the text itself is mended."""
    filled = fill_in(proposal, answers)
    first = mending.mend(filled, lambda text: review_without_waiting(replace(proposal, script=text)).problems)
    second = mending.mend(first.script, lambda text: review(replace(proposal, script=text)).problems)
    return mending.Mended(second.script, tuple(dict.fromkeys(first.fixes + second.fixes)))


def _check_transport(fit: Fit, draft: Draft) -> list[Problem]:
    try:
        prepare.refuse_unsupported_options(draft.request)
        if fit.cluster.transport == "rest" and not draft.request.unknown:
            rest_job.refuse_unsupported(draft.request)
    except ScriptError as error:
        return [Problem("not-from-the-portal", ERROR, error.line, error.message)]
    return []
