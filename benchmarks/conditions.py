"""Describes what the figures depend on: the machine, the versions and the settings."""

import os
import platform
from collections.abc import Sequence

import report
from contenders import Contender
from processes import proc_bytes, proc_field


def _machine() -> str:
    processor = proc_field("cpuinfo", "model name") or "an unnamed processor"
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor} ({platform.machine()}), "
        f"{proc_bytes('meminfo', 'MemTotal') / 2**30:.0f} GiB of memory, "
        f"Linux {platform.release().partition('-')[0]}, "
        f"{platform.python_implementation()} {platform.python_version()}. "
        f"The load average at the start was {os.getloadavg()[0]:.1f}."
    )


def describe(contenders: Sequence[Contender]) -> None:
    report.section("Conditions")
    environments = dict.fromkeys(contender.environment for contender in contenders)
    report.table(
        _machine(),
        ["Environment", "Versions"],
        ([each.name, ", ".join(map(" ".join, each.versions().items()))] for each in environments),
        text_columns=2,
    )
    report.table(
        "Each peer runs on its own transport, in the fastest setting that we found, unless it is called untuned.",
        ["Contender", "Setting"],
        ([contender.name, contender.setting] for contender in contenders),
        text_columns=2,
    )
