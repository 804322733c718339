"""Tasks: tool calls that go on after their connection has closed, and whose results survive a restart."""

from .._public import claim
from ._book import TaskLimits
from ._celery import CeleryWorkers
from ._extension import with_tasks

__all__ = ["CeleryWorkers", "TaskLimits", "with_tasks"]

claim(globals())
