from django import template

from jobs import waiting
from jobs.waiting import beforehand

register = template.Library()
register.filter("why_it_waits", waiting.why)
register.simple_tag(beforehand.would_wait)
