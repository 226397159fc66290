"""These tags show a hand-in's result, on whichever page includes it."""

from django import template
from django.utils.html import format_html
from django.utils.safestring import mark_safe
from markdown_it import MarkdownIt

from clusters import gpus
from courses.grading import showing
from courses.models import Course
from jobs import terminal

register = template.Library()
MAX_MARKDOWN = 20_000  # Longer text is shown as it is, since student code may have written it.
# It has no HTML, images or links: staff read what student code may have written.
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference", "heading", "lheading"])

register.simple_tag(showing.latest, name="result_of")


@register.filter
def grader_text(text: str, kind: str = "") -> str:
    """Render a grader's output in one of Gradescope's formats. HTML is shown as the text that it is."""
    if kind == "md" and len(text) <= MAX_MARKDOWN:
        return format_html('<div class="grader-text" tabindex="0">{}</div>', mark_safe(_MARKDOWN.render(text)))
    if kind == "ansi":
        return format_html(
            '<pre class="log" tabindex="0">{}</pre>', terminal.render(text.encode(), terminal.Style())[0]
        )
    return format_html('<pre class="code grader-text" tabindex="0">{}</pre>', text)


@register.filter
def gpu_title(key: str, course: Course) -> str:
    return gpus.describe(course.config, "" if key == gpus.UNTYPED else key).count_of(1)
