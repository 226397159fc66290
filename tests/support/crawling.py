"""Finds the portal's pages by following its links, so that a new page is tested without being listed."""

import warnings
from collections import Counter, deque
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, urldefrag, urljoin, urlsplit

from django.urls import Resolver404, resolve
from lxml import html

LINKS = "//a/@href | //*/@hx-get | //form[not(@method='post')]/@action | //img/@src"


@dataclass
class Page:
    url: str
    status: int
    kind: str
    text: str
    sends_to: str
    is_download: bool

    @classmethod
    def of(cls, fetch, url):
        """`fetch(url)` gives the status, the headers and the text."""
        status, headers, text = fetch(url)
        is_download = headers.get("content-disposition", "").startswith("attachment")
        return cls(url, status, headers.get("content-type", ""), text, headers.get("location", ""), is_download)

    @property
    def route(self):
        try:
            found = resolve(urlsplit(self.url).path)
        except Resolver404:
            return "404"
        return found.view_name if found.url_name else found.route

    @property
    def is_html(self):
        return self.kind.startswith("text/html") and not self.is_download and bool(self.text.strip())

    @property
    def is_whole(self):
        return self.is_html and self.text.lstrip().lower().startswith("<!doctype")

    @cached_property
    def tree(self):
        return html.document_fromstring(self.text)

    @cached_property
    def parts(self):
        """The kinds of element that it has, and where."""
        return {(each.getparent().tag, each.tag, each.get("class")) for each in self.tree.xpath("//main//*")}


def crawl(fetch, starts, alike=1, within=""):
    """Of links that look alike, only a few are followed. `within` is what their routes' names must start with."""
    todo, seen, followed = deque(starts), set(starts), Counter()
    while todo:
        url = todo.popleft()
        yield (page := Page.of(fetch, url))
        links = [(page.sends_to, "")] if page.sends_to else []
        links += [(each, _beside(each)) for each in page.tree.xpath(LINKS)] if page.is_html else []
        for link, beside in links:
            link = urldefrag(urljoin(url, link)).url
            if link.startswith("/") and not link.startswith(("//", "/static/")) and link not in seen:
                looks = (*_kind(link), beside)
                followed[looks] += 1
                seen.add(link)
                if followed[looks] <= alike and looks[0].startswith(within):
                    todo.append(link)


def through(client):
    """A `fetch` for Django's test client."""

    def fetch(url):
        response = client.get(url)
        with warnings.catch_warnings(action="ignore"):  # That an asynchronous stream is read at once.
            content = b"".join(response)
        return response.status_code, response.headers, content.decode(errors="replace")

    return fetch


def _kind(link):
    address = urlsplit(link)
    found = resolve(address.path)
    words = tuple(value for name, value in found.kwargs.items() if name in ("kind", "app_name"))
    query = [(name, value) for name, value in parse_qsl(address.query) if name != "cluster"]
    tab = next((value for name, value in query if name in ("show", "by", "period")), "")
    path = PurePosixPath(dict(query).get("path", ""))
    last = tuple(name for name, _value in query[-1:] if name not in ("show", "by", "period"))
    return found.view_name, words, tab, last, len(path.parts), path.suffix, path.name.startswith(".")


def _beside(link):
    """A failed job's page is not like a running one's, and its row's badge says which it is."""
    return "".join(link.getparent().xpath("ancestor::tr[1]//*[contains(@class, 'badge')]/@class")[:1])
