"""Every public name says what it takes, gives and refuses."""

import functools
import inspect
import re
from importlib import import_module

import pytest

from tools.api_reference import PUBLIC_MODULES

TORCH_HOOKS = {"extra_repr"}


def members(cls):
    """The public methods and properties that the library gives a class, by name."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("reid_layers.")]
    for name in sorted({name for base in ours for name in vars(base)} - TORCH_HOOKS):
        member = getattr(cls, name, None)
        is_code = callable(member) or isinstance(member, property | functools.cached_property)
        if is_code and (name == "__call__" or not name.startswith("_")):
            yield name, member


def public_names():
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            item = getattr(module, name)
            if inspect.isclass(item) or inspect.isfunction(item):
                yield pytest.param(item, id=f"{module.__name__}.{name}")


def named_in(doc):
    """The names that begin the entries under Args and Attributes."""
    sections = re.findall(r"(?m)^(?:Args|Attributes):\n((?:    .*\n?)+)", doc)
    entries = re.findall(r"(?m)^    ([\w*, ]+):", "".join(sections))
    return set(re.findall(r"\w+", " ".join(entries)))


def can_refuse(item):
    """Whether its own code raises an error or checks an argument."""
    if inspect.isclass(item):
        return any(can_refuse(vars(item).get(name)) for name in ("__init__", "__post_init__"))
    if not callable(item) or (code := inspect.unwrap(item).__code__).co_filename.startswith("<"):
        return False
    return bool(re.search(r"(?m)^\s+(raise |[\w.]*check_\w+\()", inspect.getsource(code)))


def faults(item):
    # A class must not borrow torch's docstring, or the one that a dataclass makes up.
    doc = inspect.cleandoc(item.__doc__ or "") if inspect.isclass(item) else inspect.getdoc(item)
    if not doc or doc.startswith(f"{getattr(item, '__name__', None)}("):
        return ["no docstring"]
    if inspect.isclass(item) and not {"__init__", "__new__"} & vars(item).keys():
        return []  # it takes its base's arguments
    if not callable(item):
        return []
    signature = inspect.signature(item)
    arguments = {name for name in signature.parameters if not name.startswith("_")}
    arguments -= {"self", "cls"}
    found = [f"no entry for {name}" for name in sorted(arguments - named_in(doc))]
    # What takes no arguments can give its result in the first line.
    if not arguments:
        return found
    gives = not inspect.isclass(item) and signature.return_annotation not in (None, "None")
    if gives and not re.search(r"(?m)^(Returns|Yields):$", doc):
        found.append("no Returns")
    if can_refuse(item) and "\nRaises:\n" not in doc:
        found.append("no Raises")
    return found


@pytest.mark.parametrize("item", list(public_names()))
def test_a_public_name_gives_its_arguments_result_and_errors(item):
    parts = [(item.__name__, item), *(members(item) if inspect.isclass(item) else ())]
    assert not {name: found for name, part in parts if (found := faults(part))}


def test_what_a_docstring_lacks_is_noticed():
    def halved(number: int, *, exact: bool) -> int:
        """Half of a number.

        Args:
            number: a whole one.
        """
        if exact and number % 2:
            raise ValueError("odd")
        return number // 2

    assert faults(halved) == ["no entry for exact", "no Returns", "no Raises"]
    assert faults(lambda: None) == ["no docstring"]
