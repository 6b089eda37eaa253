"""Builds reports, and runs the commands that read them."""

import sys

import pytest

from load_tests.cli import main
from load_tests.results import THROUGHPUT, Cluster, Figure, Hardware, Report, Run


def runs(*speeds, contender="stormray", scenario="burst", sizes=None, figures=None, **more) -> list[Run]:
    """One repeat for each speed. None is a run that timed out."""
    return [
        Run(
            scenario=scenario,
            contender=contender,
            repeat=repeat,
            sizes=sizes or {"pods": 60},
            finished=speed is not None,
            problem="timed out" if speed is None else "",
            figures={THROUGHPUT: Figure(speed or 0, "pods/s", "higher"), **(figures or {})},
            **more,
        )
        for repeat, speed in enumerate(speeds)
    ]


def report(*groups: list[Run], cores=2) -> Report:
    return Report(
        command="stormray-load run burst",
        date="2026-01-01T00:00:00+00:00",
        hardware=Hardware("Some CPU", cores, 8 * 2**30, "Linux x86_64"),
        versions={"ray": "2.61.0"},
        cluster=Cluster(
            target="sandbox", version="v1.34.3", limits={"kube-scheduler": {"kube-api-qps": "5000"}}
        ),
        runs=[run for group in groups for run in group],
    )


def invoke(capsys, *words) -> tuple[int, str, str]:
    """The status, the output and the errors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["stormray-load", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
    return stop.value.code or 0, *capsys.readouterr()
