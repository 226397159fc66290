"""Text with markup, quotes, line breaks and a formula sign, and how to tell that a page kept it as text."""

import csv
import io
from urllib.parse import parse_qs, urlsplit

TAG = "<z-z>"
HOSTILE = f"""=1" z="' z='>{TAG}&z=%s{{0}}\r\nZ: 1\n"""


def faults_of(page):
    if page.status >= 400:
        yield f"status {page.status}"
    if page.kind.startswith("text/csv"):
        rows = list(csv.reader(io.StringIO(page.text.removeprefix("\ufeff"), newline="")))
        yield from ["rows of different lengths"] * (len(set(map(len, rows))) > 1)
        yield from (f"the formula {cell!r}" for row in rows for cell in row if cell.lstrip()[:1] in tuple("=+-@"))
    elif page.is_html:
        yield from ["markup"] * (TAG in page.text or bool(page.tree.xpath("//*[@z]")))
        yield from ["text escaped twice"] * ("&amp;lt;z-z" in page.text)
        links = page.tree.xpath("//@href | //@action | //@src | //@hx-get | //@hx-post")
        yield from (f"the address {each!r}" for each in links if "z" in parse_qs(urlsplit(each).query))
    elif TAG in page.text and not (page.is_download or page.kind.startswith("text/plain")):
        yield f"served as {page.kind}"
