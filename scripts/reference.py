"""A griffe extension that spells out, in the API reference, what a docstring only points to.

An argument is described once in the source. A name that leaves one out gets the entry of the
name that its docstring refers to ("The arguments are those of `DenseNet`"), or of its base class.
"""

import re

import griffe

REFERENCE = re.compile(r"\barguments?\b([^.]*?)\bthose\s+of\s+`([\w.]+)`")
ENTRY = re.compile(r"^    ([\w*, ]+): (.*(?:\n {8}.*)*)", re.MULTILINE)
BY_TYPE = {
    "Images": "anything that `hxzoo.data.load` takes.",
    "Images | Cache": "anything that `hxzoo.data.load` takes, or the result of `read`.",
}


def _section(item, title):
    found = re.search(rf"^{title}:\n((?: .*\n?)+)", item.docstring.value, re.MULTILINE)
    return ENTRY.findall(found[1]) if found else []


def _unlisted(item):
    listed = {n.lstrip("*") for names, _ in _section(item, "Args") for n in names.split(", ")}
    return [parameter for parameter in item.parameters if parameter.name not in listed]


def _add(item, title, names, text):
    doc, entry = item.docstring.value, f"    {names}: {text}"
    if found := re.search(rf"^{title}:(\n .*)+", doc, re.MULTILINE):
        item.docstring.value = f"{doc[: found.end()]}\n{entry}{doc[found.end() :]}"
    else:
        later = "Attributes|Shapes|Returns|Raises|Examples" if title == "Args" else "Examples"
        before, *after = re.split(rf"\n\n(?=(?:{later}):)", doc, maxsplit=1)
        item.docstring.value = "\n\n".join([before, f"{title}:\n{entry}", *after])


def _walk(item):
    for member in item.members.values():
        if not member.is_alias:
            yield member
            yield from _walk(member)


def _borrow(item, source, errors):
    wanted = {parameter.name for parameter in _unlisted(item)}
    for names, text in _section(source, "Args"):
        if kept := [name for name in names.split(", ") if name.lstrip("*") in wanted]:
            _add(item, "Args", ", ".join(kept), text)
    if errors and not _section(item, "Raises"):
        for entry in _section(source, "Raises"):
            _add(item, "Raises", *entry)


def _standard_entries(item):
    """Those of the arguments whose type or place says what they are."""
    owner = item if item.is_class else item.parent
    bases = (
        [base for kind in (owner, *owner.mro()) for base in kind.bases] if owner.is_class else []
    )
    keras = any(str(base).startswith(("keras.", "private.")) for base in bases)
    for parameter in _unlisted(item):
        stars = {"args": "*", "kwargs": "**"}.get(parameter.name)
        if text := BY_TYPE.get(str(parameter.annotation).removeprefix("typing.")):
            yield parameter.name, text
        elif stars and keras:
            yield stars + parameter.name, f"passed on to Keras's own {item.kind.value}."
    for part in item.members.values():  # a `Recipe` keeps each part's meaning with its default
        if str(getattr(part, "value", "")).startswith("_part("):
            yield part.name, f"{str(part.value.arguments[1])[1:-1]}."


class Arguments(griffe.Extension):
    def on_package(self, *, pkg, **_):
        items = [x for x in _walk(pkg) if (x.is_function or x.is_class) and x.docstring]
        self.package, self.done = pkg, set()
        self.named = {x.name: x for x in items if x.parent.is_module}
        for item in items:
            self.complete(item)

    def find(self, item, name):
        if "." in name:
            found = self.package[name.removeprefix("hxzoo.")]
            return found.final_target if found.is_alias else found
        if item.parent.is_class and name in item.parent.all_members:
            return item.parent.all_members[name]
        return self.named[name]

    def complete(self, item):
        if item.path in self.done:
            return
        self.done.add(item.path)
        references = REFERENCE.findall(item.docstring.value)
        sources = [(self.find(item, name), "error" in words) for words, name in references]
        sources += [(base, False) for base in (item.mro() if item.is_class else ())]
        for source, errors in sources:
            if source.docstring:
                self.complete(source)
                _borrow(item, source, errors)
        for entry in list(_standard_entries(item)):
            _add(item, "Args", *entry)
