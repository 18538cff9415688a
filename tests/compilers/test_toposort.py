import networkx as nx

from graphcore.compilers.toposort import toposort
from graphcore.ir.text.parser import parse_module
from tests.rewriting import assert_rewrites


def test_orders_depth_first_from_the_results_with_dead_nodes_last():
    assert_rewrites(
        toposort,
        before="""
            %x = input "x" : f32[4]
            %dead = neg %x
            %b = cos %x
            %a = sin %x
            %y = add %a, %b
            return %y
        """,
        after="""
            %x = input "x" : f32[4]
            %a = sin %x
            %b = cos %x
            %y = add %a, %b
            %dead = neg %x
            return %y
        """,
    )


def test_every_order_of_building_gives_the_same_module():
    lines = {"a": "sin %x", "b": "cos %x", "c": "exp %a", "d": "neg %x", "y": "div %c, %b"}
    orders = list(nx.all_topological_sorts(nx.DiGraph(["ac", "cy", "by", "dr", "yr"])))
    assert len(orders) == 15

    def text(order):
        body = [f"%{name} = {lines[name]}" for name in order if name in lines]
        return "\n".join(['%x = input "x" : f32[n]', *body, "return %y, %d"])

    for order in orders:
        assert_rewrites(toposort, before=text(order), after=text("acbyd"))


def test_leaves_a_sorted_module_alone():
    module = parse_module('%x = input "x" : f32[4]\n%y = exp %x\nreturn %y')
    assert toposort(module) is module
