"""What a shard remembers follows the objects that exist, and not all that there have been."""

import gc
from types import SimpleNamespace

from reconciler.kube import events
from reconciler.runtime.access import admitted_shapes
from tests.support.manifests import BY_RACK, role, service
from tests.support.waiting import eventually


async def test_events_are_forgotten_with_their_objects(space, fleet, controller):
    async with controller(shards=1) as (_, shard):
        recorder = shard._manager.context.events
        await space.run(service(role(), name="kept"))
        await space.run(service(role()))
        assert {event.name for event in recorder._series} == {"kept", "chat"}

        await space.delete()

        await eventually(lambda: {event.name for event in recorder._series} == {"kept"})
        assert len(recorder._about) == 1


async def test_an_answer_to_a_dry_run_lasts_as_long_as_a_group_has_its_template(
    space, fleet, controller, monkeypatch
):
    monkeypatch.setattr(admitted_shapes, "_KEPT", 0)
    async with controller(shards=1) as (_, shard):

        def answered():
            gc.collect()
            return {key for key, answer in shard._manager.context.shapes._answers.items() if answer.shape}

        await space.run(service(role(gpus=1), name="kept", topologyPolicy=BY_RACK))
        kept = answered()
        await space.run(service(role(gpus=2), topologyPolicy=BY_RACK))
        assert (len(kept), len(answered())) == (1, 2)

        await space.delete()

        await eventually(lambda: answered() == kept)


def test_an_event_that_makes_way_for_newer_ones_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(events, "REMEMBERED", 2)
    recorder = events.Recorder()
    subjects = [SimpleNamespace(namespace="ns", name=uid, uid=uid) for uid in "abc"]
    for each in subjects:
        recorder.normal("RoleSet", each, "Placed", "placed")

    assert set(recorder._about) == {"b", "c"}
    for each in subjects:
        recorder.forget(each)
    assert (recorder._series, recorder._about) == ({}, {})
