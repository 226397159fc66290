from django.urls import path

from accounts.views import applicant, audit, claim, inbox, keys, own, people, request, sign_in

app_name = "accounts"
urlpatterns = [
    path("accounts/link/<str:secret>/", sign_in.link, name="link"),
    path("profile/", own.profile, name="profile"),
    path("notices/", own.notices, name="notices"),
    path("help/", own.help_page, name="help"),
    path("keys/", keys.index, name="keys"),
    path("keys/<int:key_id>/remove/", keys.remove, name="remove_key"),
    path("authorized-keys/<str:cluster_name>/<str:username>", keys.authorized, name="authorized_keys"),
    path("access/", applicant.access, name="access"),
    path("access/claim/", claim.claim, name="claim"),
    path("access/policy/", applicant.policy, name="policy"),
    path("access/ask/<slug:kind>/", applicant.ask, name="ask"),
    path("connect/", applicant.connect, name="connect"),
    path("grants/<int:grant_id>/", people.grant, name="grant"),
    path("grants/<int:grant_id>/renew/", applicant.renew, name="renew"),
    path("requests/<int:request_id>/", request.detail, name="request"),
    path("requests/<int:request_id>/answer/", request.answer, name="answer"),
    path("requests/<int:request_id>/withdraw/", request.withdraw, name="withdraw"),
    path("requests/<int:request_id>/review/", request.review, name="review"),
    path("requests/<int:request_id>/terms/", request.terms, name="terms"),
    path("inbox/", inbox.requests, name="inbox"),
    path("inbox/approve/", inbox.approve, name="approve"),
    path("reports/", inbox.reports, name="reports"),
    path("reports/<int:report_id>/", inbox.report, name="report"),
    path("reports/<int:report_id>/answer/", inbox.answer_report, name="answer_report"),
    path("people/", people.index, name="people"),
    path("people/accounts/", people.accounts, name="cluster_accounts"),
    path("people/<int:user_id>/", people.detail, name="person"),
    path("audit/", audit.index, name="audit"),
    path("audit/export/", audit.export, name="audit_export"),
]
