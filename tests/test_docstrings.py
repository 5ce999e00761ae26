"""Every public call describes its parameters and has an example, and the examples are right."""

import doctest
import inspect
import re

import pytest

import penreg as pr
from penreg import estimators
from penreg.terms.term import Term

PUBLIC = {name: getattr(home, name) for home in (pr, estimators) for name in home.__all__}
# Of a term's methods, users call only these. The others are for the solvers.
TERM_METHODS = {"Penalty": ["on", "without", "raw", "scaled"]}


def methods(name):
    """Return the methods that penreg's reference shows for a public name."""
    owner = PUBLIC[name]
    if not inspect.isclass(owner) or issubclass(owner, Term):
        return {method: getattr(owner, method) for method in TERM_METHODS.get(name, [])}
    return {
        method: function
        for method, function in inspect.getmembers(owner, inspect.isfunction)
        if not method.startswith("_")
        and function.__module__.startswith("penreg")
        and ":meta private:" not in inspect.getdoc(function)
    }


def examples(*calls):
    """Return the code of the examples in some docstrings."""
    parse = doctest.DocTestParser().get_examples
    return "".join(example.source for call in calls for example in parse(call.__doc__ or ""))


CALLS = PUBLIC | {f"{name}.{key}": call for name in PUBLIC for key, call in methods(name).items()}
# An inherited method's example runs once.
WITH_EXAMPLES = {call: name for name, call in CALLS.items() if examples(call)}.values()
# Errors take only a message, and users never construct a Compiled.
DESCRIBED = [name for name in PUBLIC if not name.endswith("Error") and name != "Compiled"]
DESCRIBED += [f"Model.{method}" for method in methods("Model")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_example_gives_its_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = CALLS[name].__doc__, {"__name__": "__main__"}
    test = doctest.DocTestParser().get_doctest(text, namespace, name, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test).failed == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_call_is_in_an_example(name):
    assert examples(PUBLIC[name])
    for method, function in methods(name).items():
        # Classes that inherit one method share its example.
        users = [key for key, call in CALLS.items() if call.__qualname__ == function.__qualname__]
        owners = [PUBLIC[key.partition(".")[0]] for key in users]
        assert f".{method}(" in examples(*owners, *methods(name).values()), method


@pytest.mark.parametrize("name", DESCRIBED)
def test_every_parameter_and_attribute_is_described(name):
    call = CALLS[name]
    entries = re.findall(r"^(\w+(?:, \w+)*)(?: : .*)?\n    \S", inspect.getdoc(call), re.MULTILINE)
    described = {"self", *", ".join(entries).split(", ")}
    parameters = {key for key in inspect.signature(call).parameters if not key.startswith("_")}
    assert parameters <= described
