"""What an OpenAPI description promises its callers, and what a later one takes back."""

from typing import NamedTuple

_LOWER, _UPPER = (
    ("minimum", "exclusiveMinimum", "minLength", "minItems"),
    ("maximum", "exclusiveMaximum", "maxLength", "maxItems"),
)


class Part(NamedTuple):
    kinds: frozenset = frozenset()
    is_required: bool = False
    choices: frozenset = frozenset()
    limits: tuple = ()


def parts(description):
    """By place, such as ("post /api/v1/jobs", "takes", "application/json", "script")."""
    found = {}

    def note(place, schema, is_required):
        forms = [_resolved(description, each) for each in _resolved(description, schema).get("anyOf", [schema])]
        kinds = frozenset(f"{each.get('type')} {each.get('format', '')}".strip() for each in forms)
        limits = tuple((name, each[name]) for each in forms for name in (*_LOWER, *_UPPER, "pattern") if name in each)
        found[place] = Part(
            kinds, is_required, frozenset(one for each in forms for one in each.get("enum", ())), limits
        )
        for form in forms:
            for name, inner in form.get("properties", {}).items():
                note((*place, name), inner, name in form.get("required", ()))
            if isinstance(inner := form.get("items", form.get("additionalProperties")), dict):
                note((*place, "[]"), inner, False)

    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            name, body = f"{method} {path}", operation.get("requestBody", {})
            found[name, "is"] = Part(frozenset([operation["operationId"], operation["x-scope"]]))
            for each in operation["parameters"]:
                note((name, "takes", f"{each['in']} {each['name']}"), each["schema"], each["required"])
            for media_type, content in body.get("content", {}).items():
                note((name, "takes", media_type), content["schema"], body.get("required", False))
            for status, response in operation["responses"].items():
                found[name, f"gives {status}"] = Part()
                for media_type, content in response.get("content", {}).items():
                    note((name, f"gives {status}", media_type), content.get("schema", {}), True)
    return found


def broken(old_description, new_description):
    old, new = parts(old_description), parts(new_description)
    faults = dict.fromkeys(old.keys() - new.keys(), "removed")
    for place, part in new.items():
        was, is_input = old.get(place), place[1] == "takes"
        if was is None:
            if is_input and part.is_required and (place[:-1] in old or (len(place) == 3 and (place[0], "is") in old)):
                faults[place] = "newly required"
        elif not (was.kinds <= part.kinds if is_input else part.kinds <= was.kinds):
            faults[place] = "retyped"
        elif part.is_required != was.is_required and part.is_required == is_input:
            faults[place] = "newly required" if is_input else "no longer always there"
        elif (part.choices and not was.choices <= part.choices) or (is_input and _is_narrower(part, was)):
            faults[place] = "narrowed"
    return faults


def _is_narrower(part, was):
    before = dict(was.limits)
    return bool(part.choices and not was.choices) or any(
        name not in before
        or (
            limit > before[name]
            if name in _LOWER
            else limit < before[name]
            if name in _UPPER
            else limit != before[name]
        )
        for name, limit in part.limits
    )


def _resolved(description, schema):
    return description["components"]["schemas"][schema["$ref"].split("/")[-1]] if "$ref" in schema else schema
