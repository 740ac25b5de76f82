"""Imports a page's files, then runs its other blocks as the module `shop.examples`."""

import ast
import asyncio
import json
import sys
from importlib import import_module

import django
from django.apps import apps
from django.core.management import call_command

SAMPLE = {"name": "Ada", "username": "ada", "email": "ada@example.com"}


def sample(label):
    model = apps.get_model(label)
    fields = {field.name for field in model._meta.fields}
    return model.objects.create(**{name: SAMPLE[name] for name in fields & SAMPLE.keys()})


def main(page, modules, blocks):
    django.setup()
    call_command("check")
    call_command("migrate", run_syncdb=True, verbosity=0)

    namespace = vars(import_module("shop.examples"))
    for module in ["shop.models", *modules]:
        namespace |= {k: v for k, v in vars(import_module(module)).items() if k[:2] != "__"}
    for label in ["shop.lead", "shop.order", "shop.product", "auth.user"] if blocks else []:
        namespace.setdefault(label.partition(".")[2], sample(label))
    for line, code in blocks:
        # The padding makes a traceback point at the page's own line.
        source = compile("\n" * (line - 1) + code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if awaitable := eval(source, namespace):
            asyncio.run(awaitable)


if __name__ == "__main__":
    main(**json.load(sys.stdin))
