"""Names are valid and distinct, and AIBrix's own where those fit."""

import re
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.api import keys
from reconciler.api.selectors import is_label_key, is_label_value
from reconciler.render import names
from reconciler.render.slots import SLOTS, outside, slot_of, slots_of_shard, within

seeded = settings(derandomize=True, database=None, deadline=None)


def words(inner: str, ends: str) -> st.SearchStrategy[str]:
    """Every length up to 63 is as likely as any other, so that limits are met often."""
    middles = st.integers(0, 61).flatmap(lambda size: st.text(inner, min_size=size, max_size=size))
    return st.tuples(st.sampled_from(ends), middles, st.sampled_from(["", *ends])).map(
        lambda parts: "".join(parts).rstrip("-._")
    )


object_names = words("ab1-", "ab1")
role_names = words("abB1-._", "aB1")


def valid(name: str) -> bool:
    return re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) is not None


@seeded
@given(object_names, role_names, st.integers(0, 2000), st.integers(1, 100))
def test_a_replica_and_its_members_have_valid_names(roleset, role, index, size):
    name = names.replica_name(roleset, role, "bcdfgh", index, size)
    assert valid(name)
    assert name.endswith(f"-bcdfgh-{index}")
    last_member = f"-{size - 1}" if size > 1 else ""
    if valid((plain := f"{roleset}-{role}-bcdfgh-{index}") + last_member):
        assert name == plain
    if size > 1:
        assert valid(name + last_member)
        assert [names.member_name(name, i) for i in range(size)] == [f"{name}-{i}" for i in range(size)]


@seeded
@given(object_names, role_names)
def test_names_that_differ_only_where_they_are_cut_or_cleaned_stay_distinct(roleset, role):
    made = [
        names.replica_name(roleset + suffix, role + ending, "bcdfgh", index)
        for suffix in ("", "x", "y")
        for ending in ("-a", "_a", "-A")
        for index in (1, 11)
    ]
    assert len(set(made)) == len(made)


@seeded
@given(object_names, st.integers(0, 200))
def test_a_services_children_have_valid_names(service, index):
    name = names.roleset_name("prod", service, index, Random(index))
    assert valid(name)
    assert slot_of("prod", name) == (slot_of("prod", service) + index) % SLOTS
    assert len(service) > 49 or name[:-5] == f"{service}-roleset-"
    revision = names.revision_name(service, "bcdfgh")
    assert is_label_value(revision)
    assert revision.endswith("-bcdfgh")
    assert len(service) > 56 or revision == f"{service}-bcdfgh"


@seeded
@given(role_names)
def test_a_roles_annotation_key_is_valid(role):
    key = names.role_key(keys.ROLE_REVISION_NAME, role)
    assert is_label_key(key)
    assert key != names.role_key(keys.ROLE_REVISION_NAME, role + "x")
    assert len(role) > 44 or key == f"{keys.ROLE_REVISION_NAME}.{role}"


def test_a_name_held_by_a_pod_updated_in_place_is_avoided():
    name = names.replica_name("chat", "decode", "bcdfgh", 0, kept={"chat-decode-bcdfgh-0"})
    assert re.fullmatch(r"chat-decode-(?!bcdfgh)\w{6}-0", name)


def test_shards_divide_the_slots():
    for shards in (1, 3, 64):
        assert sorted(slot for i in range(shards) for slot in slots_of_shard(i, shards)) == list(range(64))
    assert (within("slot", [0, 2]), outside("slot", [0, 2])) == ("slot in (0,2)", "slot notin (0,2)")
