"""The hidden fields by which a form acts once, and only on what it showed."""

from uuid import uuid4

from django import template
from django.db.models import Model
from django.utils.html import format_html

from core import once, unchanged

register = template.Library()
_HIDDEN = '<input type="hidden" name="{}" value="{}">'


@register.simple_tag(name="once")
def once_field() -> str:
    return format_html(_HIDDEN, once.FIELD, uuid4().hex)


@register.simple_tag(name="unchanged", takes_context=True)
def unchanged_field(context: template.Context, record: Model, fields: str) -> str:
    if context["request"].method == "POST":  # The form was turned down, and may have written into the instance.
        record = record.__class__._default_manager.filter(pk=record.pk).first() or record
    return format_html(_HIDDEN, unchanged.FIELD, unchanged.token(record, fields.split()))
