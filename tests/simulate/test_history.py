"""The demand file, as people and spreadsheets write it."""

import codecs

import pytest

from reconciler.api.errors import StormrayError
from stormray.common.manifests import parse_manifests
from stormray.simulate.demand.history import Change, parse_history, step_of
from stormray.simulate.workloads import workloads_of
from tests.support.dumps import as_yaml
from tests.support.manifests import service

WORKLOADS = workloads_of(parse_manifests(as_yaml(service(), service(name="code")).encode(), "f"), "ns", False)
HEADER = "seconds,service,replicas\n"
PLAIN = f"{HEADER}0,chat,2\n0,code,1\n600,chat,0\n"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace(",", ";").encode(),
        PLAIN.replace(",", "\t").encode("utf-16"),
        codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace("\n", "\n\n,,\n").encode(),
        PLAIN.replace(",", " , ").rstrip().encode(),
        f"{HEADER}0.000,chat,2e0\n0,code,1\n6E+02,chat,0".encode(),
        (PLAIN + PLAIN).encode(),
        b"sep=;\nDemand, 3\nReplicas;Note;SERVICE;Seconds;\n0;;chat;600,0\n1;x;ns/code;0\n2,00;;chat;0\n",
        b'"seconds","service","replicas"\n"600","chat","0"\n0.0,code,1.0\n0,chat,2\n',
    ],
)
def test_every_form_reads_the_same(data):
    expected = [Change(0, "ns", "chat", 2), Change(0, "ns", "code", 1), Change(600, "ns", "chat", 0)]
    assert parse_history(data, "d.csv", WORKLOADS) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{PLAIN}\n5,chatt,1", r"d.csv:6: service 'chatt' is not a StormService .*\(similar: chat\)"),
        (f"{PLAIN}5,chat,-1", "d.csv:5: replicas is '-1'; write a whole number"),
        (f"{PLAIN}5,chat,1.5", "d.csv:5: replicas is '1.5'"),
        (f"{PLAIN}5,chat,1.000", "d.csv:5: replicas is '1.000'"),
        (f"{PLAIN}5,chat", "d.csv:5: replicas is ''"),
        (f"{PLAIN}5,chat,1,000", "d.csv:5: has 4 cells, and the header has 3"),
        (f"{PLAIN}5,chat,20001", "d.csv:5: chat: spec.replicas asks for 20,001 RoleSets"),
        (f"{PLAIN}-5,chat,1", "d.csv:5: seconds is '-5'"),
        (f"{PLAIN}nan,chat,1", "d.csv:5: seconds is 'nan'"),
        (f"{PLAIN}1.200,chat,1", "d.csv:5: seconds is '1.200'"),
        (f"{PLAIN}604800000,chat,1", "d.csv:5: the history lasts 7,000 days.*milliseconds"),
        (f"title\n{PLAIN}0,chat,3", "d.csv:6: chat has 3 replicas at 0 s, but 2 on line 3"),
        (f'{PLAIN}5,"chat,1', "d.csv:5: not CSV"),
        ("0,chat,1", "d.csv:1: no header with the columns"),
        ("", "d.csv:1: no header with the columns"),
        (HEADER, "d.csv:1: has no rows"),
        ("seconds,service,replicas,Replicas", "d.csv:1: the column replicas appears twice"),
    ],
)
def test_a_mistake_is_refused_with_its_line(text, message):
    with pytest.raises(StormrayError, match=message):
        parse_history(text.encode(), "d.csv", WORKLOADS)


@pytest.mark.parametrize(("moments", "step"), [((0,), 3600), ((0, 600, 601, 1201, 5000), 600)])
def test_the_last_demand_lasts_for_the_usual_step(moments, step):
    assert step_of([Change(each, "ns", "chat", 1) for each in moments]) == step
