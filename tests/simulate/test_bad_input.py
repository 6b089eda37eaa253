"""`stormray plan` exits 2 with one line that names the file, the line and the field."""

from pathlib import Path

import pytest

from tests.support.dumps import fleet

GOOD = """\
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: chat
spec:
  replicas: 2
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      topologyPolicy: {scope: StormService, key: topology.kubernetes.io/zone, mode: Required}
      pin: Auto
      roles:
        - name: decode
          replicas: 1
          template:
            spec:
              containers:
                - name: main
                  resources:
                    limits:
                      nvidia.com/gpu: 8
"""
SPREAD = "spreadPolicy: [{key: topology.kubernetes.io/zone, mode: Required}]"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


def test_the_file_that_the_others_spoil_fits(desk):
    assert desk.plan(GOOD, fleet()).status == 0


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("replicas: 2", "replicas: '2'", 6, "spec.replicas is not a whole number; remove the quotes"),
        ("replicas: 2", "replicas: 2000000", 6, "the limit is"),
        ("topologyPolicy", "topologyPolcy", 11, "topologyPolcy is not a field; did you mean topologyPolicy?"),
        ("mode: Required", "mode: Strict", 11, "topologyPolicy.mode is not valid"),
        ("pin: Auto", SPREAD, 12, "spreadPolicy"),
        ("{matchLabels: {app: chat}}", "{matchLabels: {app: code}}", 7, "spec.selector does not match"),
        ("gpu: 8", "gpu: eight", 22, "'eight' is not a quantity"),
        ("resources:", "resource:", 20, "did you mean resources?"),
        ("limits:", "limit:", 21, "did you mean limits?"),
        ("    limits:", "  limits:", 21, "indent it under resources"),
        ("name: chat\n", "name: Chat\n", 4, "metadata.name is not valid"),
        ("v1alpha1", "v1", 1, "write orchestration.aibrix.ai/v1alpha1"),
        ("kind: StormService", "kind: Stormservice", 2, "write StormService"),
        ("  replicas: 2", "\treplicas: 2", 6, "tab"),
        pytest.param(GOOD, f"{GOOD}---\n{GOOD}", 27, "appears twice", id="twice"),
        pytest.param(GOOD, "a: " + "[" * 5000, 1, "levels deep", id="deep"),
        pytest.param(
            GOOD, '{\n  // chat\n  "kind": "A",\n  "b": 1}', 3, "line 2 has a // comment", id="comment"
        ),
        pytest.param(GOOD, BOMB, 1, "once aliases are expanded", id="aliases"),
    ],
)
def test_a_mistake(desk, old, new, line, words):
    outcome = desk.plan(GOOD.replace(old, new), fleet())
    assert (outcome.status, outcome.stdout) == (2, "")
    assert outcome.complaint.startswith(f"stormray: app.yaml:{line}: ")
    assert words in outcome.complaint


def test_a_field_newer_than_we_are_passes(desk):
    newer = GOOD.replace(
        "              containers:", "              workloadRef: {}\n              containers:"
    )
    assert desk.plan(newer, fleet()).status == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-f missing.yaml", "cannot read missing.yaml"),
        ("-f cluster.yaml --cluster app.yaml", "cluster.yaml: holds no StormService or RoleSet, only 8 Node"),
        ("-f app.yaml --cluster app.yaml", "app.yaml: holds no Node"),
        ("-f - --cluster -", "only one file"),
        ("-f app.yaml --cluster cluster.yaml -n other", "-n is other"),
        ("-f app.yaml --kubeconfig nowhere", "nowhere"),
    ],
)
def test_no_other_failure_looks_like_a_lack_of_capacity(desk, arguments, words):
    desk.plan(GOOD, fleet())
    Path("app.yaml").write_text(GOOD.replace("name: chat\n", "name: chat\n  namespace: prod\n"))
    outcome = desk.run("plan", *arguments.split())
    assert outcome.status == 2
    assert words in outcome.complaint
