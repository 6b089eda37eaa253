import json

import pytest

from reconciler.api.errors import StormrayError
from stormray.common.manifests import MAX_BYTES, parse_manifests, read_manifests

TEXT = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é 🙂\n    two\n"
BODY = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": "é 🙂\ntwo\n"}}
HEAD = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("data", "count"),
    [
        pytest.param(TEXT.encode(), 1, id="yaml"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), 1, id="windows"),
        pytest.param(TEXT.encode("utf-16"), 1, id="powershell"),
        pytest.param(f"---\n# nothing\n---\n{TEXT}---\n{TEXT}---\n".encode(), 2, id="empty-documents"),
        pytest.param(f"---\n{TEXT}".encode("utf-8-sig") * 2, 2, id="joined-with-cat"),
        pytest.param(json.dumps(BODY, indent="\t").encode(), 1, id="json-with-tabs-and-escapes"),
        pytest.param(json.dumps({"kind": "List", "items": [BODY, BODY]}).encode(), 2, id="list"),
        pytest.param(json.dumps([BODY, BODY]).encode(), 2, id="array"),
    ],
)
def test_every_spelling_gives_the_same_objects(data, count):
    assert [each.body for each in parse_manifests(data, "f")] == [BODY] * count


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2026-01-02", "2026-01-02"),
        ("22:22", "22:22"),
        ("=", "="),
        ("0644", 420),
        ("0o644", 420),
        ("1e3", 1000),
        ("'1e3'", "1e3"),
        ("0.5", 0.5),
        ("on", True),
        ("{8080: x}", {"8080": "x"}),
        ("[&a {x: 1, y: 1}, {y: 2, <<: *a}]", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
        ("{<<: [{x: 1}, {x: 2}]}", {"x": 1}),
    ],
)
def test_values_mean_what_they_mean_to_kubectl(text, value):
    (manifest,) = parse_manifests(f"{HEAD}spec: {text}".encode(), "f")
    assert manifest.body["spec"] == value


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param("# nothing\n", "f: holds no Kubernetes object", id="empty"),
        pytest.param("hello", "f:1: not a Kubernetes object", id="prose"),
        pytest.param(HEAD + "spec:\n\ta: 1", "f:5: not valid YAML or JSON: found a tab", id="tab"),
        pytest.param(HEAD + "spec:\n  a: 1\n b: 2", "f:6: not valid YAML or JSON", id="indentation"),
        pytest.param(f"```yaml\n{HEAD}```", "f:1: not valid YAML or JSON: found a Markdown", id="fence"),
        pytest.param(
            HEAD.replace("kind: ", "kind:\xa0"), "line 2 has a no-break space", id="from-a-web-page"
        ),
        pytest.param(HEAD + HEAD, "f:4: 'apiVersion' repeats line 1", id="forgot-the-separator"),
        pytest.param(HEAD + "spec: {{ .Values.x }}", "f:4: a key must be text", id="helm-template"),
        pytest.param(HEAD + "---\napiVersion: v1\nkind: Pod", "f:5: metadata.name is missing", id="no-name"),
        pytest.param(HEAD.replace(": a", ": 7"), "f:3: metadata.name must be text", id="numeric-name"),
        pytest.param("kind: List\nitems:\n- {apiVersion: v1}", "f:3: kind is missing", id="in-a-list"),
        pytest.param(HEAD + "a: !!int x", "f:4: 'x' is not a valid int", id="wrong-tag"),
        pytest.param(HEAD + "a: \0", "f:4: holds the control character U+0000", id="binary"),
        pytest.param(HEAD.encode() + b"# caf\xe9\n", "f:4: not UTF-8 text", id="latin-1"),
        pytest.param("[" * 5000, "f:1: nested more than 100 levels", id="deep"),
        pytest.param("a: &a [*a]", "f:1: nested more than 100 levels deep, or contains itself", id="cycle"),
        pytest.param(BOMB, "once aliases are expanded", id="alias-bomb"),
        pytest.param(MERGE_BOMB, "once aliases are expanded", id="merge-bomb"),
        pytest.param(b" " * (MAX_BYTES + 1), "f: larger than 4 MiB", id="huge"),
    ],
)
def test_a_malformed_file_is_refused_at_its_line(data, message):
    with pytest.raises(StormrayError) as refusal:
        parse_manifests(data if isinstance(data, bytes) else data.encode(), "f")
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_servers_message_is_traced_to_the_nearest_line():
    (manifest,) = parse_manifests(f"{HEAD}spec:\n  roles:\n  - a: 1\n  - a: 2\n    b: 3\n".encode(), "f")
    assert str(manifest.error('unknown field "spec.roles[1].b"')).startswith("f:8: Pod a: unknown")
    assert str(manifest.error("spec.roles[1].name: Required value")).startswith("f:7: ")


def test_a_folder_is_not_a_file(tmp_path):
    with pytest.raises(StormrayError, match=r"cannot read .*: is a directory"):
        read_manifests(str(tmp_path))
