import asyncio
import json
import logging
import subprocess
import sys
from logging.handlers import BufferingHandler

import pytest

from actors.logs import Outbox, replay
from reconciler.runtime.log_context import about
from stormray.logs.formatter import LogFormatter
from tests.support.command import stormray

FORGERY = "x\n2030-01-01T00:00:00.000Z ERROR   supervisor forged\r\x1b[2J\x85\u2028\u202e\ud800"


@pytest.fixture
def shard(monkeypatch):
    """An actor's logger. `shard.lines(style)` is what the driver then prints."""
    logger, outbox = logging.Logger("reconciler.test"), Outbox()
    logger.addHandler(outbox)
    driver = BufferingHandler(100)

    def lines(style):
        with monkeypatch.context() as patch:  # pytest cannot report a captured line with a lone surrogate.
            patch.setattr(logging.root, "handlers", [driver])
            replay("shard-3", outbox.take())
        return [line for record in driver.buffer for line in LogFormatter(style).format(record).splitlines()]

    logger.lines = lines
    return logger


def test_both_formats_name_the_actor_and_the_object_once(shard):
    with about("RoleSet", "prod", "chat"):
        shard.warning("%s %s/%s: it is 100%% stuck", "RoleSet", "prod", "chat")
    (fields,) = map(json.loads, shard.lines("json"))
    assert shard.lines("text") == [
        f"{fields.pop('time')} WARNING shard-3    RoleSet prod/chat: it is 100% stuck"
    ]
    assert fields == {
        "level": "warning",
        "actor": "shard-3",
        "shard": 3,
        "kind": "RoleSet",
        "namespace": "prod",
        "name": "chat",
        "message": "it is 100% stuck",
    }


async def test_reconciles_that_interleave_keep_their_own_objects(shard):
    async def reconcile(name):
        with about("PodSet", "prod", name):
            await asyncio.sleep(0)
            shard.info(name)

    await asyncio.gather(reconcile("a"), reconcile("b"))
    shard.info("c", extra={"subject": ("Node", "", "c")})
    shard.info("none")
    named = [(each["name"], each["message"]) for each in map(json.loads, shard.lines("json"))]
    assert named == [("a", "a"), ("b", "b"), ("c", "c"), (None, "none")]


def test_users_text_forges_no_line(shard):
    with about("RoleSet", "prod", "chat"):
        shard.error("%s", FORGERY, exc_info=ValueError(FORGERY))
    first, *trace = shard.lines("text")
    heading = first[: first.index("chat: ") + 6]
    assert first.isprintable()
    assert trace
    assert all(line.startswith(f"{heading}| ") and line.isprintable() for line in trace)
    (line,) = shard.lines("json")
    assert line.isprintable()
    assert (json.loads(line)["message"], json.loads(line)["traceback"]) == (FORGERY, f"ValueError: {FORGERY}")


def test_a_traceback_keeps_no_secret(shard):
    shard.error("failed", exc_info=ValueError('admission webhook "gate" denied the request: hunter2'))
    for style in ("text", "json"):
        assert "denied the request: [withheld]" in shard.lines(style)[-1]


def test_stray_output_and_the_last_words_before_a_crash_are_json_too():
    script = """
import logging, os, warnings
from stormray.logs.stream import logging_everything
with logging_everything("json", logging.DEBUG):
    logging.getLogger("reconciler.x").debug("ours")
    logging.getLogger("aiohttp.client").debug("a whole request")
    print("printed", flush=True)
    os.system("echo a child >&2")
    os.write(2, b"native \\xff, Bearer 0123456789")
    os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == ""
    assert [(each["actor"], each["message"]) for each in map(json.loads, done.stderr.splitlines())] == [
        ("supervisor", "ours"),
        ("ray", "printed"),
        ("ray", "a child"),
        ("ray", "native \ufffd, Bearer [withheld]"),
    ]


@pytest.mark.parametrize(
    ("flags", "env", "status", "words"),
    [
        pytest.param(["--shard", "--log-format=json"], {}, 2, "No such option: --shard", id="flag"),
        pytest.param(
            ["--metrics-address=127.0.0.1:0"], {"STORMRAY_LOG_FORMAT": "JSON"}, 1, "no kubeconfig", id="start"
        ),
    ],
)
async def test_a_failure_to_start_is_json(flags, env, status, words):
    outcome = await stormray("run", *flags, env=env)
    assert outcome.status == status
    assert json.loads(outcome.stderr)["level"] == "error"
    assert words in json.loads(outcome.stderr)["message"]
