"""An admin grants access with no request, and acts on many people at once."""

from lxml import html

from accounts import people
from accounts.models import AccessRequest, AuditEvent, Grant, User
from tests.support.courses import course_of, enrol
from tests.support.forms import Form
from tests.support.people import approve, day, member, person


def report(page):
    """Return the words for each subject, by the part of the report that it is in."""
    assert page.status_code == 200, page.text
    tables = html.fromstring(page.text).find_class("outcomes")
    return {table.get("id"): {row[0].text_content(): row[1].text for row in table.iter("tr")} for table in tables}


def act(browser, action, button, chosen, **typed):
    return Form(browser, f"/people/many/?action={action}", button).send(picked=[user.pk for user in chosen], **typed)


def audited(action):
    return sorted(AuditEvent.objects.filter(action=action, actor__name="Boss").values_list("subject__name", flat=True))


def test_a_direct_grant_gives_a_working_account_that_can_be_renewed(app):
    boss, ada, has_it, suspended = person("Boss", "admin"), person("Ada"), member(app, person("Has")), person("Sus")
    unread = User.objects.create(username="unread", name="Unread")
    User.objects.filter(pk=suspended.pk).update(is_active=False)
    browser, terms = app.browser(boss), {"title": "Deep Learning", "gpus": 2, "ends_on": day(5)}
    assert "Tick at least one" in act(browser, "grant", "Grant access", [], **terms).text
    assert "Pick a day" in act(browser, "grant", "Grant access", [ada], **terms | {"ends_on": day(-1)}).text

    said = report(act(browser, "grant", "Grant access", [boss, ada, has_it, suspended, unread], **terms))
    assert list(said["done"]) == audited("grant.given") == ["Ada"]
    assert "yourself" in said["unchanged"]["Boss"]
    assert "already" in said["unchanged"]["Has"]
    assert "suspended" in said["unchanged"]["Sus"]
    assert "usage policy" in said["unchanged"]["Unread"]
    assert Grant.objects.count() == 2
    assert not ada.requests.exists()
    assert ada.notices.get().subject == "You have been given access: Deep Learning"

    app.work()
    ada.refresh_from_db()
    assert people.clusters_for(ada) == [app.cluster]
    app.until(app.request("true", ada.cluster_username), "completed")
    Form(app.browser(ada), "/access/", "Renew").send()
    renewed = approve(AccessRequest.objects.get(user=ada))
    assert (renewed, renewed.gpus, renewed.ends_on) == (ada.grants.get(), 2, day(125))


def test_each_act_on_many_reports_and_audits_only_what_it_changed(app):
    ada, bob = member(app, person("Ada")), member(app, person("Bob", "instructor"), title="Thesis")
    cy = enrol(app, course_of(app), user=person("Cy")).user
    browser, chosen = app.browser(person("Boss", "admin")), [ada, bob, cy]

    said = report(act(browser, "role", "Set the role", chosen, role="instructor"))
    assert list(said["done"]) == audited("role.changed") == ["Ada", "Cy"]
    assert said["unchanged"] == {"Bob": "They had that role already."}

    said = report(act(browser, "last-day", "Set the last day", chosen, ends_on=day(200)))
    assert list(said["done"]) == audited("grant.changed") == ["Ada", "Bob"]
    assert "under Courses" in said["unchanged"]["Cy"]
    assert {grant.user for grant in Grant.objects.filter(ends_on=day(200))} == {ada, bob}

    said = report(act(browser, "end", "End access", chosen, title="Thesis"))
    assert said["done"] == {"Bob": "Ended: Thesis."}
    assert audited("grant.withdrawn") == ["Bob"]
    standing = app.user("dee")
    assert list(report(act(browser, "end", "End access", [*chosen, standing]))["unchanged"]) == ["Bob"]
    assert [people.clusters_for(User.objects.get(pk=user.pk)) for user in (*chosen, standing)] == [[]] * 4

    assert act(browser, "suspend", "Suspend", chosen).status_code == 422
    assert list(report(act(browser, "suspend", "Suspend", [ada, bob], reason="Term is over"))["done"]) == ["Ada", "Bob"]
    listed = html.fromstring(browser.get("/people/many/?action=restore&show=suspended").text)
    assert listed.xpath("//input[@name='picked']/@value") == [str(ada.pk), str(bob.pk)]
    said = report(act(browser, "restore", "Restore", chosen))
    assert list(said["done"]) == audited("person.suspended") == audited("person.restored") == ["Ada", "Bob"]
    assert said["unchanged"] == {"Cy": "They were not suspended."}
