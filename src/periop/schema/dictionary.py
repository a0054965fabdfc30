"""The variable dictionary, expanded from its compact form in dictionary.yml."""

from functools import cache
from pathlib import Path
from typing import Any

from periop.core.packaged_yaml import read_packaged_yaml
from periop.schema.variables import Variable

# By form (the `as` key): the name prefix, the label template and the fields that the form sets.
_VARIABLE_FORMS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "plain": ("", "{}", {}),
    "series": ("", "{}", {"known": "during", "series": True}),
    "preop": ("preop_", "{} before surgery", {"known": "before"}),
    "ward": ("ward_", "{} on the ward", {"known": "before", "group": "ward"}),
    "total": ("total_", "{}, total", {"known": "during"}),
}


def load_dictionary() -> dict[str, Variable]:
    """Return the built-in variables by name. `SiteMapping.dictionary` adds a site's variables."""
    return dict(_load_builtin_variables())


@cache
def _load_builtin_variables() -> dict[str, Variable]:
    variables = {}
    for section in read_packaged_yaml(Path(__file__).with_suffix(".yml")):
        for form in section.get("as", ["plain"]):
            prefix, label_template, form_fields = _VARIABLE_FORMS[form]
            for name, (label, *values) in section["rows"].items():
                keyword_fields = values.pop() if values and isinstance(values[-1], dict) else {}
                positional_fields = dict(zip(("unit", "low", "high"), values, strict=False))
                fields = section["shared"] | form_fields | positional_fields | keyword_fields
                if fields["kind"] == "flag":
                    fields |= {"low": 0, "high": 1}
                variables[prefix + name] = Variable(label=label_template.format(label), **fields)
    return variables
