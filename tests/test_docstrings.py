"""Every public call documents its parameters and what it returns, and has an example that runs."""

import doctest
import inspect
from annotationlib import Format

import pytest

import whatwhere as ww
from whatwhere._utils.signatures import parameter_descriptions, parse_docstring

FOR_OUR_PACKAGES = {
    "ww.Dataset.without_unused_stimuli",
    "ww.Model.as_input",
    "ww.Model.noise",
    "ww.Model.pathway",
    "ww.Model.preprocessing",
    "ww.Model.resize",
    "ww.Result.report_module",
    "ww.Result.saved_to",
    "ww.Result.stored_record",
    "ww.Result.write",
}
"""Methods that our packages call on each other's objects, and that the manual does not offer."""


def public_names():
    """The functions and classes of ww, ww.stats and ww.world, but for the exception."""
    found = {}
    for prefix, module in {"ww": ww, "ww.stats": ww.stats, "ww.world": ww.world}.items():
        for name in module.__all__:
            if callable(getattr(module, name)) and name != "InputError":
                found[f"{prefix}.{name}"] = getattr(module, name)
    return found


def public_methods(classes):
    """Those that the classes define themselves."""
    found = {}
    for class_name, public_class in classes.items():
        for name in vars(public_class):
            if not name.startswith("_") and inspect.isroutine(getattr(public_class, name, None)):
                found[f"{class_name}.{name}"] = getattr(public_class, name)
    # scikit-learn adds methods such as set_score_request to its estimators.
    return {
        name: method
        for name, method in found.items()
        if getattr(method, "__module__", "").startswith("whatwhere")
        and hasattr(method, "__code__")
        and name not in FOR_OUR_PACKAGES
    }


NAMES = public_names()
CLASSES = {name: value for name, value in NAMES.items() if inspect.isclass(value)}
METHODS = public_methods(CLASSES)
CALLS = NAMES | METHODS
WITH_EXAMPLES = [name for name, call in CALLS.items() if ">>>" in (call.__doc__ or "")]


def parameter_names(call):
    if inspect.isclass(call) and not inspect.isfunction(call.__init__):
        return []
    if getattr(call, "_is_protocol", False):
        return []
    names = inspect.signature(call, annotation_format=Format.STRING).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


@pytest.mark.parametrize("name", CALLS)
def test_every_parameter_is_documented(name):
    described = parameter_descriptions(CALLS[name])
    assert [each for each in parameter_names(CALLS[name]) if not described.get(each)] == []


@pytest.mark.parametrize("name", [name for name in CALLS if name not in CLASSES])
def test_what_is_returned_is_documented(name):
    signature = inspect.signature(CALLS[name], annotation_format=Format.STRING)
    docstring = parse_docstring(CALLS[name])
    assert docstring.short_description
    assert docstring.returns or signature.return_annotation == "None"


@pytest.mark.parametrize("name", NAMES)
def test_there_is_an_example(name):
    """A class may leave it to its methods, and a protocol to the call that registers one."""
    has_example = any(each == name or each.startswith(f"{name}.") for each in WITH_EXAMPLES)
    registering_call = f"ww.register_{name.removeprefix('ww.').lower()}"
    assert has_example or registering_call in WITH_EXAMPLES


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(CALLS[name].__doc__, namespace, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert runner.run(example, out=report.append).failed == 0, "".join(report)
