import pytest

import graphcore as gx
from graphcore import nn
from tests.backends.numba.reference import matches


def ordered(program):
    buffers = program._executable.main.schedule.alias_targets
    return {buffer.spec.shape: buffer.order for buffer in buffers if buffer.order}


@pytest.mark.usefixtures("any_target", "eager_threads")
def test_a_convolution_and_what_follows_from_it_are_stored_channels_last():
    def outputs(x, first, second):
        pooled = nn.max_pool2d(nn.relu(nn.conv2d(x, first, padding=1)), 2)
        y = nn.conv2d(gx.concatenate([pooled, -pooled], 1), second, stride=(1, 2), padding=1)
        return [y, *gx.grad(y.sum(), [x, first, second]).values()]

    program = matches(outputs, ("n", 2, 6, 10), (13, 2, 3, 3), (17, 26, 3, 2), n=[1, 5])
    assert ordered(program)["n", 13, 6, 10] == ordered(program)["n", 26, 5, 7] == (0, 2, 3, 1)


def test_a_depthwise_convolution_keeps_the_layout_that_it_is_given():
    def outputs(x, mixing, depthwise):
        return nn.conv1d(nn.conv1d(x, mixing), depthwise, padding=1, groups=16).sum(1)

    program = matches(outputs, (2, 3, 20), (16, 3, 1), (16, 1, 3))
    assert ordered(program) == {(2, 16, 22): (0, 2, 1), (2, 16, 1, 20): (0, 2, 3, 1)}
    alone = matches(lambda x, w: nn.conv1d(x, w, groups=16).sum(1), (2, 16, 20), (16, 1, 3))
    assert not ordered(alone)


@pytest.mark.usefixtures("eager_threads")
def test_a_convolution_writes_into_the_padded_and_joined_image_that_holds_its_result():
    def outputs(x, first, second, last):
        parts = [nn.relu(nn.conv2d(x, w)) for w in (first, second)]
        return nn.conv2d(gx.concatenate(parts, 1), last, padding=(1, 2)).sum(1)

    shapes = ("n", 2, "h", 5), (13, 2, 1, 1), (17, 2, 1, 1), (12, 30, 2, 3)
    program = matches(outputs, *shapes, n=[0, 1, 3], h=[1, 4])
    h = gx.Graph().dim("h")
    assert ordered(program).keys() == {("n", 30, h + 2, 9), ("n", 12, h + 1, 7)}


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_in_wide_groups_has_its_epilogue_and_its_channels_last(stride):
    def outputs(x, mixing, filters):
        y = nn.relu(nn.conv2d(nn.conv2d(x, mixing), filters, stride=stride, padding=1, groups=3))
        return [y.sum(1), *gx.grad(y.sum(), [x, filters]).values()]

    program = matches(outputs, (2, 2, 17, 18), (75, 2, 1, 1), (81, 25, 3, 3))
    assert ordered(program)[2, 75, 19, 20] == (0, 2, 3, 1)
    assert any({"contract", "maximum"} <= {*kernel.ops} for kernel in program.kernels)


def test_an_image_that_is_made_of_tokens_has_its_channels_last():
    def outputs(x, w, filters):
        image = (x @ w + 1).swapaxes(1, 2).reshape(2, 16, 3, 9)
        return nn.conv2d(image, filters, padding=1, groups=16).sum(1)

    program = matches(outputs, (2, 27, 5), (5, 16), (16, 1, 3, 3))
    assert ordered(program)[2, 16, 1, 5, 11] == (0, 2, 3, 4, 1)


def test_attention_writes_its_heads_merged():
    def outputs(q, w):
        return nn.attention(q * 0, q, q).swapaxes(1, 2).reshape(3, 8, 10) @ w

    assert ordered(matches(outputs, (3, 2, 8, 5), (10, 4))) == {(3, 2, 8, 5): (0, 2, 1, 3)}


def test_an_image_may_be_twice_in_one_concatenation_and_in_two_pads():
    def outputs(x, mixing, filters):
        y = nn.relu(nn.conv2d(x, mixing))
        joined = nn.conv2d(gx.concatenate([y, y], 1), filters, padding=1)
        padded = (nn.conv2d(y, filters[:, :13], padding=each) for each in (2, (0, 1)))
        return [image.sum(1) for image in (joined, *padded)]

    matches(outputs, ("n", 2, 3, 5), (13, 2, 1, 1), (12, 26, 3, 3), n=[0, 2])


def test_a_table_that_a_reduction_indexes_is_not_taken_for_filters():
    def outputs(x, mixing, table):
        y = nn.conv2d(x, mixing)
        rows = gx.broadcast_to(table[:, None], y.shape)
        return gx.take_along_axis(rows, y.argmax(3)[..., None], 3)

    matches(outputs, (5, 2, 4, 5), (13, 2, 1, 1), (13, 5))


def test_an_image_is_summed_with_a_row_major_one_of_symbolic_size():
    def outputs(x, mixing, other):
        y = nn.conv2d(x, mixing)
        return [y.sum(1), (y * other).sum(2)]

    matches(outputs, (5, 2, "h", 1), (13, 2, 1, 1), (5, 13, "h", 1), h=[1, 3])
