"""A create happens at most once, whatever becomes of its answer."""

import pytest

from load_tests.chaos.proxy import lose_request, lose_response, refuse
from reconciler.kube.errors import ApiError, Conflict, Unreachable
from tests.kube.maps import MAPS


@pytest.mark.parametrize(
    ("fault", "verbs"),
    [
        pytest.param(lose_response, ["create", "get"], id="response-lost"),
        pytest.param(lose_request, ["create", "get", "create"], id="request-lost"),
        pytest.param(refuse(504), ["create", "get", "create"], id="gateway-timeout"),
        pytest.param(refuse(429, retry_after=0), ["create", "create"], id="throttled"),
    ],
)
async def test_an_unknown_outcome_is_checked_before_a_retry(connect, proxy, maps, fault, verbs):
    proxy.inject(fault, verb="create")
    created = await (await connect()).create(MAPS, maps.body("a"))
    assert [exchange.verb for exchange in proxy.seen()] == verbs
    assert created == await maps.client.get(MAPS, maps.namespace, "a")


async def test_a_first_attempt_that_lands_after_the_check_is_still_ours(connect, proxy, maps):
    proxy.inject(lose_response, verb="create")
    proxy.inject(refuse(404), verb="get")
    created = await (await connect()).create(MAPS, maps.body("a"))
    assert created == await maps.client.get(MAPS, maps.namespace, "a")


@pytest.mark.parametrize("namesake", ["terminating", "another-owner's"])
async def test_a_namesake_is_not_taken_for_the_lost_answer(connect, proxy, maps, namesake):
    if namesake == "terminating":
        await maps.client.create(MAPS, maps.body("a", finalizers=["example.com/hold"]))
        await maps.delete("a")
    else:
        [owner] = await maps.create("owner")
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner.name, "uid": owner.uid}
        await maps.client.create(MAPS, maps.body("a", ownerReferences=[reference]))
    proxy.inject(lose_response, verb="create")
    with pytest.raises(Conflict):
        await (await connect()).create(MAPS, maps.body("a"))


async def test_a_taken_name_is_a_conflict(client, maps):
    await maps.create("a")
    with pytest.raises(Conflict, match="already exists"):
        await client.create(MAPS, maps.body("a"))


async def test_a_generated_name_is_never_retried(connect, proxy, maps):
    proxy.inject(lose_response, verb="create")
    with pytest.raises(Unreachable):
        await (await connect()).create(MAPS, maps.body("", generateName="a-"))
    assert len(await maps.names()) == 1


async def test_the_checks_count_towards_the_attempts(connect, proxy, maps):
    proxy.inject(refuse(503), times=None)
    with pytest.raises(ApiError):
        await (await connect(attempts=3)).create(MAPS, maps.body("a"))
    assert [exchange.verb for exchange in proxy.seen()] == ["create", "get", "get"]


async def test_a_doubt_outlasts_the_call_for_a_caller_that_keeps_it(connect, proxy, maps):
    verbs, doubts = (await connect(attempts=1)).raw, {}
    proxy.inject(lose_response, verb="create")
    with pytest.raises(Unreachable):
        await verbs.create(MAPS, maps.body("a"), doubts=doubts)
    await verbs.create(MAPS, maps.body("a"), doubts=doubts)
    assert ([exchange.verb for exchange in proxy.seen()], doubts) == (["create", "get"], {})


async def test_a_doubt_outlasts_a_look_that_is_refused(connect, proxy, maps):
    verbs, doubts = (await connect(attempts=1)).raw, {}
    proxy.inject(lose_response, verb="create")
    proxy.inject(refuse(403), verb="get")
    for error in (Unreachable, ApiError):
        with pytest.raises(error):
            await verbs.create(MAPS, maps.body("a"), doubts=doubts)
    await verbs.create(MAPS, maps.body("a"), doubts=doubts)
    assert ([exchange.verb for exchange in proxy.seen()], doubts) == (["create", "get", "get"], {})


async def test_a_doubt_outlasts_a_refused_look_in_the_call_that_raised_it(connect, proxy, maps):
    verbs, doubts = (await connect(attempts=3)).raw, {}
    proxy.inject(lose_response, verb="create")
    proxy.inject(refuse(403), verb="get")
    with pytest.raises(ApiError):
        await verbs.create(MAPS, maps.body("a"), doubts=doubts)
    await verbs.create(MAPS, maps.body("a"), doubts=doubts)
    assert ([exchange.verb for exchange in proxy.seen()], doubts) == (["create", "get", "get"], {})


async def test_a_namesake_settles_a_doubt(connect, proxy, maps):
    verbs, doubts, body = (await connect(attempts=1)).raw, {}, maps.body("a")
    proxy.inject(lose_response, verb="create")
    with pytest.raises(Unreachable):
        await verbs.create(MAPS, body, doubts=doubts)
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": "other"}
    body["metadata"]["ownerReferences"] = [owner]
    with pytest.raises(Conflict):
        await verbs.create(MAPS, body, doubts=doubts)
    assert doubts == {}


async def test_a_strict_dry_run_names_a_typo_and_stores_nothing(client, maps):
    with pytest.raises(ApiError, match='unknown field "dta"'):
        await client.create(MAPS, maps.body("a") | {"dta": {}}, dry_run=True, strict=True)
    await client.create(MAPS, maps.body("a"), dry_run=True, strict=True)
    assert await maps.names() == []
