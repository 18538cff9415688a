import numpy as np
import pytest

import graphcore as gx
from graphcore.errors import UsageError
from graphcore.transforms.gradient_check import MAX_PROBES


def check(function, *arrays, **options):
    gx.check_gradients(function, *arrays, backend="numpy", **options)


def square_with(derivative):
    return gx.custom_gradient(lambda g, y, x: g * derivative(x))(lambda x: x * x)


def test_says_which_element_is_wrong():
    square = square_with(lambda x: gx.where(x == 3, 6.01, 2 * x))
    check(lambda a, b: a * square(b), 2.0, [[1.0, 2.0]])
    message = r"order 1 with respect to argument 1 is wrong at \[0, 1\], where it is 3: with"
    with pytest.raises(AssertionError, match=message) as caught:
        check(lambda a, b: a * square(b), 2.0, [[1.0, 3.0]], order=2)
    assert isinstance(caught.value, gx.GraphError)


def test_finds_a_fault_in_the_second_order_alone():
    square = square_with(lambda x: gx.stop_gradient(2 * x))
    check(square, [1.0, 2.0])
    with pytest.raises(AssertionError, match="order 2 with respect to argument 0"):
        check(square, [1.0, 2.0], order=2)


def test_finds_a_rule_that_is_wrong_in_its_cotangent():
    double = gx.custom_gradient(lambda g, y, x: 2 * gx.stop_gradient(g))(lambda x: 2 * x)
    with pytest.raises(AssertionError, match="order 2 with respect to the cotangent of result 0"):
        check(double, 1.0, order=2)


def test_finds_one_wrong_element_among_more_than_it_probes():
    x = np.linspace(0, 1, 20 * MAX_PROBES)
    with pytest.raises(AssertionError, match="along a random direction"):
        check(square_with(lambda x: gx.where(x == 1, 0, 2 * x)), x)


@pytest.mark.parametrize(
    "function",
    [gx.stop_gradient, lambda x: gx.where(x > 0, gx.sqrt(x), 0), gx.log],
    ids=["no gradient", "a NaN gradient", "a NaN value"],
)
def test_a_missing_or_nan_gradient_fails(function):
    with pytest.raises(AssertionError, match="is wrong"):
        check(function, [-1.0, 4.0])


def test_takes_structures_masks_float32_and_fixed_arguments():
    def function(x, keep):
        return {"masked": gx.where(keep, x * x, -np.inf), "both": (x.sum(), x.argmax())}

    check(function, np.float32([1, 2e3, 3]), [True, True, False], order=2)


@pytest.mark.parametrize(
    ("function", "array", "options", "error", "message"),
    [
        (lambda x: x * 1.0, [1], {}, gx.DTypeError, "needs an argument and a result that are"),
        (lambda x: x > 0, [1.0], {}, gx.DTypeError, "needs an argument and a result that are"),
        (lambda x: x.astype("float32"), [1.0], {}, gx.DTypeError, r"float64, but .* f32\[1\]"),
        (gx.exp, [1.0], {"order": 0}, UsageError, "the order must be"),
        (gx.exp, [1.0], {"step": 0}, UsageError, "the step must be"),
        (gx.exp, [1.0], {"shapes": []}, UsageError, "1 arrays, but 0 shapes"),
        (gx.exp, [1.0], {"shapes": [2]}, gx.ShapeError, r"must be f64\[2\]"),
    ],
)
def test_refuses_a_check_that_could_not_fail(function, array, options, error, message):
    with pytest.raises(error, match=message):
        check(function, array, **options)
