from playwright.sync_api import expect

from tests.workspace.sessions.browsing import forget_notebooks, open_app, run_cell, serve_lab, start


def test_jupyter_offers_no_debugger_since_it_would_open_ports_on_the_node(lab, portal, page):
    serve_lab(lab, portal)
    page.goto(portal.last_line("link", "alice", "--create"))
    start(page, "JupyterLab")
    notebook = open_app(page, "JupyterLab")
    run_cell(notebook, "6 * 7")
    expect(notebook.locator(".jp-OutputArea-output")).to_have_text("42")
    expect(notebook.locator(".jp-DebuggerBugButton, [data-id=jp-debugger-sidebar]")).to_have_count(0)
    forget_notebooks(lab)
