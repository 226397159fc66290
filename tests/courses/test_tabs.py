"""Which tabs a course's pages offer to whom, and which are marked."""

from lxml import html

from courses.models import HandInPolicy, Leaderboard
from tests.support.marking import hand_in, join, plain_course, task_of


def tabs(browser, address):
    """Return each row of tabs as text, with a star on the marked one, and the addresses of all."""
    page = browser.get(address)
    assert page.status_code == 200, address
    rows = html.fromstring(page.text).xpath("//main/descendant::nav[contains(@class, 'tabs')]")
    words = [" | ".join(tab.text + "*" * bool(tab.get("aria-current")) for tab in row) for row in rows]
    return words, {tab.get("href") for row in rows for tab in row}


def walk(browser, *starts):
    """Follow every tab. Each must open, and have one mark in each row. Return the labels."""
    todo, seen, labels = set(starts), set(), set()
    while todo:
        seen.add(address := todo.pop())
        rows, links = tabs(browser, address)
        assert {row.count("*") for row in rows} == {1}, address
        labels |= {label.rstrip("*") for row in rows for label in row.split(" | ")}
        todo |= links - seen
    return labels


def test_each_role_gets_tabs_that_open_with_the_right_one_marked(app):
    course = plain_course()
    task, ada, home = task_of(course), join(course, "Ada"), course.get_absolute_url()
    starts, receipt = (home, task.get_absolute_url()), hand_in(task, ada, score=1).get_absolute_url()
    lead, student = app.browser(course.lead), app.browser(ada.user)
    assert tabs(lead, f"{home}teams/")[0] == [
        "Overview | People* | Space | Activity | Gradebook | Settings",
        "People | Teams*",
    ]
    assert tabs(lead, receipt)[0][1] == "Lab | Rules | Grader | Hand-ins* | Marks | Leaderboard"
    assert tabs(student, task.get_absolute_url())[0] == ["Overview* | Questions | Marks"]
    of_lead = walk(lead, *starts)
    of_assistant = walk(app.browser(join(course, "Theo", "assistant").user), *starts)
    assert of_lead - of_assistant == {"Settings", "General", "Lab hours", "Rules", "Leaderboard"}
    of_admin = walk(app.browser(app.user("chief", admin=True)), *starts)
    assert of_lead - of_admin == {"Questions", "Jobs", "Gradebook", "Grader", "Hand-ins", "Marks", "Leaderboard"}

    HandInPolicy.objects.create(course=course, team_size=2)
    Leaderboard.objects.create(assignment=task, ranks_by="highest")
    assert walk(student, *starts, receipt) == {"Overview", "Teams", "Questions", "Marks", "Lab", "Leaderboard"}


def test_a_research_project_has_no_tabs_for_teaching(app):
    project = plain_course(kind="project")
    (task := task_of(project, grader=False)).rules.delete()
    offered = walk(app.browser(project.lead), task.get_absolute_url())
    assert offered == {"Overview", "People", "Teams", "Space", "Activity", "Sessions", "Jobs", "Report", "Settings"}
