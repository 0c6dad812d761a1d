"""Jinja2, with the options, tag, filter and functions that transformers gives a chat template."""

import functools
import json
import time

import jinja2.ext
import jinja2.nodes
import jinja2.sandbox


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], True))


def _tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message):
    raise jinja2.TemplateError(message)


_ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(
    extensions=[Generation, "jinja2.ext.loopcontrols"], lstrip_blocks=True, trim_blocks=True
)
_ENVIRONMENT.filters["tojson"] = _tojson
_ENVIRONMENT.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
_compile = functools.cache(_ENVIRONMENT.from_string)


def render(source, **variables):
    """The text, or None if the template fails on these variables. Bad syntax raises."""
    template = _compile(source)
    try:
        return template.render({"tools": None, "documents": None} | variables)
    except (
        jinja2.TemplateError,
        ArithmeticError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ):
        return None
