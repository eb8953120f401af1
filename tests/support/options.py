"""A check that a public function's explicit signature agrees with its options dataclass."""

import inspect

from simlab.core.options import get_options


def assert_signature_matches(function, *options_classes, other_parameters=(), omitted_options=()):
    """Assert that each option is a parameter with the same default, and vice versa.

    `other_parameters` are the function's data and `rng`. `omitted_options` are those it lacks.
    """
    options = {
        option.name: option
        for options_class in options_classes
        for option in get_options(options_class)
        if option.name not in omitted_options
    }
    parameters = inspect.signature(function).parameters
    assert set(parameters) == {*options, *other_parameters}
    for name, option in options.items():
        default = parameters[name].default
        if option.is_required:
            assert default in (inspect.Parameter.empty, None), name
        else:
            assert default == option.default, name
