"""A generated name is kept until its object exists."""

from itertools import count, islice

from reconciler.plan.random_names import RandomNames


def test_names_repeat_until_they_are_used_or_their_key_is_dropped():
    names, serial = RandomNames(), map(str, count())

    def take(key, how_many):
        return "".join(islice(names.of(key, serial.__next__), how_many))

    assert (take("a", 2), take("b", 1), take("a", 3)) == ("01", "2", "013")
    names.retire("a", "0")
    names.keep_only(["a"], existing={"3"})
    assert (take("a", 2), take("b", 1)) == ("14", "5")
