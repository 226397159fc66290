"""An admin registers a platform, in a frame on another site. test_example_course.py goes on from there."""

from playwright.sync_api import expect

from tests.support.running import click, look, menu


def test_a_platform_is_registered_by_a_link(portal, lms, page):
    portal.serve()
    page.goto(portal.printed_link())
    menu(page, "Learning platforms")
    page.locator("#id_link-name").fill("Campus LMS")
    page.get_by_label("Its hosts").fill(lms.url)
    click(page, "Make a link")
    page.get_by_text("Register by hand").click()
    look(page, "lti-platforms")
    page.goto(lms.registration_page(page.locator("#secret pre").inner_text()))
    expect(page).to_have_title("org.imsglobal.lti.close")
    page.goto(f"{portal.url}/lti/platforms/")
    click(page, "Campus LMS", "link")
    look(page, "lti-platform", with_axe=True)
