"""The indexed cache."""

from reconciler.kube.cache.store import Store
from tests.kube.maps import Item


def test_an_index_follows_changes_and_removals():
    store = Store(indexes={"colour": lambda item: item.colour})
    store.put(Item("a", "1", colour="red"))
    store.put(blue := Item("a", "2", colour="blue"))
    assert (store.by("colour", "red"), store.by("colour", "blue")) == ([], [blue])
    store.remove(blue)
    assert store.by("colour", "blue") == []


def test_versions_compare_as_numbers():
    store = Store()
    store.put(newer := Item("a", "10"))
    store.put(Item("a", "9"))
    assert list(store) == [newer]


def test_a_namesake_is_a_removal_and_an_addition_and_outlives_its_predecessor():
    changes = []
    store = Store(lambda old, new: changes.append((old, new)))
    store.put(first := Item("a", "1", "first"))
    store.put(second := Item("a", "2", "second"))
    store.remove(first)
    assert changes == [(None, first), (first, None), (None, second)]


def test_a_late_answer_does_not_bring_back_what_the_watch_saw_deleted():
    store = Store()
    store.version = 6
    assert not store.assume(Item("a", "5"))
    assert list(store) == []


def test_a_listing_does_not_miss_what_was_written_after_it():
    store = Store()
    store.put(before := Item("a", "4"))
    store.put(Item("b", "6"))
    assert store.merge_listing([], 5) == [before]


def test_a_listing_from_a_restored_backup_replaces_what_was_newer():
    store = Store()
    store.merge_listing([Item("a", "90"), lost := Item("b", "95")], 100)
    assert store.merge_listing([restored := Item("a", "40")], 50) == [lost]
    assert store.get("ns", "a") == restored
