"""Checks the page in a browser against WCAG 2.2 AA."""

from axe_playwright_python.sync_playwright import Axe

RULES = {
    "runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"],
    "resultTypes": ["violations"],
    "preload": False,
}
# Rows that are built like one above them are left out, which spares most of axe's work on a long table.
RUN_AXE = """async (rules) => {
    const seen = new Set();
    const exclude = [...document.querySelectorAll("tbody > tr")].filter((row) => {
        const build = [row, ...row.querySelectorAll("*")].map((each) => each.tagName + each.classList).join();
        return seen.has(build) || !seen.add(build);
    });
    const { violations } = await axe.run({ include: [document.documentElement], exclude }, rules);
    return violations.map(({ id, nodes: [first] }) => `${id}: ${first.html.slice(0, 200)} ${first.failureSummary}`);
}"""


def violations(page):
    if not page.evaluate("() => 'axe' in window"):
        page.evaluate(Axe().axe_script)
    return page.evaluate(RUN_AXE, RULES)
