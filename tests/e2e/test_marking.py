"""Marks, a leaderboard and a question in Chromium, with each page told of what the other person does."""

from playwright.sync_api import expect

from tests.support import ROOT
from tests.support.running import click, look, menu

SEED = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from accounts import tokens
from tests.support.marking import hand_in, join, plain_course, task_of
course = plain_course()
ada, bob, eve, _max = (join(course, name) for name in ("Ada Lovelace", "Bob Babbage", "Eve Example", "Max Missing"))
task, _essay = task_of(course, "Fast kernels"), task_of(course, "Essay", grader=False, points=20)
hand_in(task, ada, score=8, figure=0.91, results={{"tests": [{{"score": 8, "max_score": 10}}]}})
hand_in(task, bob, score=6, figure=0.75)
hand_in(task, eve, state="failed")
print(tokens.issue_link(course.lead), tokens.issue_link(ada.user))
"""


def test_marks_a_leaderboard_and_a_question(portal, new_page):
    links = portal.last_line("manage", "shell", "-c", SEED).split()
    portal.serve()
    teacher, student = new_page(), new_page()
    for page, link in zip((teacher, student), links, strict=True):
        page.goto(link)
        page.goto(f"{portal.url}/courses/1/")
    click(student, "Marks", "link")
    click(student, "Fast kernels", "link")
    expect(student.locator("#own-mark")).to_contain_text("not released yet")

    click(teacher, "Gradebook", "link")
    look(teacher, "gradebook")
    click(teacher, "Fast kernels", "link")
    marks = teacher.url
    look(teacher, "marks")
    click(teacher, "Release the marks")
    expect(teacher.locator(".notice.error")).to_contain_text("The grader gives up to 10")
    teacher.get_by_label("The grader's full score").fill("10")
    click(teacher, "Save")
    click(teacher, "Ada Lovelace", "link")
    teacher.get_by_label("Adjustment").fill("2.5")
    teacher.get_by_label("Comment").fill("Neat use of shared memory.")
    teacher.get_by_role("button", name="Save, and mark the next").dblclick()
    expect(teacher.locator("#standing")).to_contain_text("Eve Example")
    look(teacher, "mark")
    click(teacher, "Marks for Fast kernels", "link")
    click(teacher, "Release the marks")
    expect(student.locator("#own-mark")).to_contain_text("82.5 / 100")

    teacher.goto(marks.replace("marks", "leaderboard"))
    teacher.get_by_label("Rank by").select_option("highest")
    teacher.get_by_label("What the score is called").fill("Accuracy")
    click(teacher, "Save")
    look(student, "own-mark")
    click(student, "Fast kernels", "link")
    click(student, "Leaderboard", "link")
    student.get_by_label("Name on the leaderboard").fill("Night Owl")
    click(student, "Join the leaderboard")
    look(student, "leaderboard")
    expect(teacher.locator("#ranks tbody tr").first).to_contain_text("Night Owl")
    look(teacher, "leaderboard-staff")
    click(teacher, "Reset the name")
    expect(student.locator("#own-rank")).to_contain_text("You are not listed")

    menu(teacher, "Home")
    click(student, "Questions", "link")
    click(student, "Ask the staff", "link")
    student.get_by_label("Your question").fill("Why was my name reset?")
    click(student, "Send to the staff")
    expect(teacher.locator("#questions")).to_contain_text("Ada Lovelace")
    look(teacher, "questions-home")
    click(teacher, "Why was my name reset?", "link")
    student.get_by_label("Your reply").fill("Half a thought")
    teacher.get_by_label("Your reply").fill("By mistake. Choose it again.")
    click(teacher, "Send the reply")
    expect(student.locator("#thread")).to_contain_text("By mistake")
    expect(student.get_by_label("Your reply")).to_have_value("Half a thought")
    look(teacher, "question")
    click(student, "Close the question")
    expect(teacher.locator("#thread .badge")).to_have_text("Closed")
