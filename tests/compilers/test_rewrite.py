import pytest

from graphcore.compilers.dead_code import dead_code
from graphcore.compilers.rewrite import Match, Var, rewrite_pass, rule
from graphcore.errors import DTypeError, InvalidModuleError, UsageError
from graphcore.ir import ops
from graphcore.ir.text.parser import parse_module
from tests.rewriting import assert_rewrites

x, y = Var("x"), Var("y")


def check(rules, before, after):
    def text(lines):
        return "\n".join(
            ['%x = input "x" : f32[4]', '%z = input "z" : f32[4]', *lines, "return %y"]
        )

    assert_rewrites(
        [rewrite_pass("test", rules), dead_code], before=text(before), after=text(after)
    )


@rule(Match(ops.add, x, x))
def doubling(x):
    return x * 2


@rule(Match(ops.mul, x, 2))
def undoubling(x):
    return x + x


def test_a_repeated_variable_is_the_same_node():
    check([doubling], ["%y = add %x, %x"], ["%y = mul %x, 2.0"])
    check([doubling], ["%y = add %x, %z"], ["%y = add %x, %z"])


def test_only_commutative_ops_match_in_either_order():
    @rule(Match([ops.mul, ops.div], x, 2))
    def marked(x):
        return ops.sin(x)

    check([marked], ["%y = mul 2.0, %x"], ["%y = sin %x"])
    check([marked], ["%y = div 2.0, %x"], ["%y = div 2.0, %x"])


@pytest.mark.parametrize(
    ("number", "written", "matches"),
    [(0.1, "0.1", True), (0.1, "0.10000001", False), (0, "0.0", True), (0, "-0.0", False)],
)
def test_a_number_matches_as_the_dtype_holds_it(number, written, matches):
    line = f"%y = add %x, {written}"
    marked = rule(Match(ops.add, x, number))(lambda x: ops.sin(x))
    check([marked], [line], ["%y = sin %x" if matches else line])


def test_a_rule_that_declines_gets_the_other_order_and_then_yields_to_the_next():
    @rule(Match(ops.add, x, Match(ops.input_, name="leaf")))
    def picky(x, leaf):
        return ops.cos(x) if leaf.attrs["name"] == "x" else None

    check([picky, doubling], ["%y = add %x, %z"], ["%y = cos %z"])
    check([picky, doubling], ["%y = add %x, %x"], ["%y = cos %x"])
    check([picky, doubling], ["%y = add %z, %z"], ["%y = mul %z, 2.0"])


def test_rules_apply_to_what_rules_make():
    @rule(Match(ops.sub, x, y))
    def made_of_sums(x, y):
        return (x + x) / y

    check([doubling, made_of_sums], ["%y = sub %x, %z"], ["%a = mul %x, 2.0", "%y = div %a, %z"])


def test_new_nodes_keep_the_line_of_the_old():
    module = parse_module('%x = input "x" : f32[4]\n%y = add %x, %x\nreturn %y')
    [node] = rewrite_pass("test", [doubling])(module).outputs
    assert (node.op, node.source.line) == (ops.mul, 2)


def test_rules_that_undo_each_other_are_an_error():
    with pytest.raises(InvalidModuleError, match="do two undo each other"):
        check([doubling, undoubling], ["%y = add %x, %x"], [])


def test_a_rule_that_changes_the_type_is_named():
    @rule(Match(ops.exp, x))
    def careless(x):
        return x < 0

    with pytest.raises(InvalidModuleError, match=r"'careless' replaced <exp .* by <less .*bool"):
        check([careless], ["%y = exp %x"], [])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: rule(Match(ops.exp, x))(lambda y: y), UsageError, "takes 'y', which a pattern"),
        (lambda: rule(x)(lambda x: x), DTypeError, "needs one `Match` or more"),
        (lambda: Match("exp", x), DTypeError, "Match: needs ops"),
        (lambda: Match(ops.exp, "x"), DTypeError, "an operand is a Match, a Var or a number"),
        (lambda: rewrite_pass("mine", [len]), DTypeError, "functions decorated with `rule`"),
    ],
)
def test_a_malformed_rule_is_refused_where_it_is_written(make, error, message):
    with pytest.raises(error, match=message):
        make()
