"""Lead a browser from a checked launch to its course. Each step that is still needed shows a page at one address."""

from typing import Any

from allauth.core import ratelimit
from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from accounts import applying, mailing, second_factor
from accounts.web import Request, form_page, show_validation_errors
from courses import approval
from courses.lti import columns, identities, launching, linking
from courses.lti.claims import Message
from courses.lti.models import Launch, Link
from courses.models import Member
from courses.views.overview import number


@login_not_required
@never_cache
@require_http_methods(["GET", "POST"])
def arrive(request: Request, secret: str) -> HttpResponse:
    try:
        return Arrival(request, launching.find(secret, request.COOKIES)).answer()
    except ValidationError as error:
        return render(request, "lti/refused.html", {"problem": " ".join(error.messages)}, status=403)


@require_POST
def disconnect(request: Request) -> HttpResponse:
    identities.disconnect(request.user, number(request.POST.get("identity", "")))
    return redirect("accounts:profile")


class Arrival:
    def __init__(self, request: Request, launch: Launch) -> None:
        self.request, self.launch, self.platform = request, launch, launch.platform
        self.message = Message.model_validate(launch.message)
        self.link = linking.find(self.platform, self.message)
        self.owner = identities.owner(self.platform, self.message)

    def answer(self) -> HttpResponse:
        request, link = self.request, self.link
        if link is None and not linking.may_link(self.platform, self.message):
            raise ValidationError(_("This course is not linked to the portal yet. Its instructor must open it first."))
        if self.owner and not self.owner.is_active:
            raise ValidationError(_("Your account here is suspended. Ask the portal's admins."))
        if not request.user.is_authenticated:
            return self._sign_in()
        if request.user != self.owner and (self.owner or not self._may_connect()):
            return self._switch()
        launching.spend_sign_in(self.launch)
        # Someone who has yet to set up a second factor is enrolled, and is asked for it on the course's page.
        only_enters = self.owner and link and not self.message.is_deep_link
        if not only_enters and (response := second_factor.demand(request)):
            return response
        if self.owner is None or not applying.has_accepted_policy(request.user):
            return self._confirm()
        if link is None:
            return self._choose_course()
        linking.note_services(link, self.message)
        member = linking.enrol(link, request.user, self.message)
        if member.state != Member.State.ACTIVE:
            return self._finish(self._page("asking", status=200))
        return self._choose_assignment(link, member) if self.message.is_deep_link else self._enter(link, member)

    def _may_connect(self) -> bool:
        return identities.may_connect(self.request, self.request.user, self.launch, self.message)

    def _sign_in(self) -> HttpResponse:
        request, link = self.request, self.link
        if self.owner and identities.launch_suffices(self.owner) and launching.spend_sign_in(self.launch):
            return identities.sign_in(request, self.owner)
        has_place = link and link.course.is_open and self.message.role(has_course_roles=link.has_course_roles)
        if self.owner is None and has_place and identities.may_sign_up(self.message):
            return self._sign_up()
        first_time = _("Sign in once, to connect your account here to the one on %s.") % self.platform
        messages.info(request, _("Sign in as you usually do, to go on.") if self.owner else first_time)
        return redirect_to_login(request.path)

    def _sign_up(self) -> HttpResponse:
        request = self.request
        if "code" in request.POST:
            with show_validation_errors(request):
                if not ratelimit.consume(request, action="lti_code", key=self.message.email):
                    raise ValidationError(_("That is too many tries. Wait five minutes, then type the code again."))
                user = identities.sign_up(self.platform, self.message, request.POST["code"][:50])
                launching.spend_sign_in(self.launch)
                return identities.sign_in(request, user)
            return self._page("sign_up", policy=applying.policy_text())
        try:
            identities.mail_code(self.platform, self.message)
        except mailing.NotSent as error:
            return self._page("sign_up", mail_error=error)
        return self._page("sign_up", policy=applying.policy_text())

    def _switch(self) -> HttpResponse:
        if "sign_out" in self.request.POST:
            logout(self.request)
            return redirect(self.request.path)
        return self._page("switch")

    def _confirm(self) -> HttpResponse:
        request = self.request
        if "confirm" in request.POST:
            with show_validation_errors(request):
                identities.connect(request.user, self.platform, self.message)
                applying.accept_policy(request.user)
                return redirect(request.path)
        return self._page("confirm", is_connected=bool(self.owner))

    def _choose_course(self) -> HttpResponse:
        request = self.request
        if "course" in request.POST:
            with show_validation_errors(request):
                chosen, follows = number(request.POST["course"]), "roster" in request.POST
                linking.link_course(request.user, chosen, self.platform, self.message, follows_roster=follows)
                return redirect(request.path)
        return self._page("course", courses=linking.linkable(request.user), can_ask=approval.clusters())

    def _choose_assignment(self, link: Link, member: Member) -> HttpResponse:
        if member.role != Member.Role.INSTRUCTOR:
            raise ValidationError(_("Only an instructor of %s can add a link to it.") % link.course)
        tasks = link.course.assignments.select_related("template", "rules")
        chosen = self.request.POST.get("assignment")
        task = tasks.filter(pk=number(chosen or "")).first()
        if task is None and chosen != "course":
            return self._page("assignment", tasks=tasks)
        assert self.message.deep_linking
        token = columns.deep_link(link, self.message, task, self.request.user)
        answer = {"url": self.message.deep_linking.deep_link_return_url, "token": token}
        if self.launch.relay:
            launching.tell_frame(self.launch.relay, answer)
        return self._finish(self._page("return", status=200, answer=answer))

    def _enter(self, link: Link, member: Member) -> HttpResponse:
        message, slug = self.message, self.message.custom.assignment
        task = link.course.assignments.filter(slug=slug).select_related("template").first()
        if task and message.resource_link:
            columns.note(link, task, (message.gradebook and message.gradebook.lineitem) or "", message.resource_link.id)
        if task and (member.is_staff or link.course.assignments.open_to_students().filter(pk=task.pk).exists()):
            return self._finish(redirect("courses:assignment", link.course_id, task.pk))
        if slug:
            messages.warning(self.request, _("That link leads to an assignment that is not open yet, or is gone."))
        return self._finish(redirect(link.course))

    def _page(self, step: str, status: int = 0, **context: Any) -> HttpResponse:
        shown = {"launch": self.launch, "claims": self.message, "course": self.link and self.link.course}
        response = form_page(self.request, f"lti/arrive_{step}.html", **shown, **context)
        response.status_code = status or response.status_code
        return response

    def _finish(self, response: HttpResponse) -> HttpResponse:
        launching.finish(self.launch)
        response.delete_cookie(launching.cookie_of(self.launch.nonce).name, samesite="Lax")
        return response
