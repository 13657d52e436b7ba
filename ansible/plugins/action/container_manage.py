"""Uploads the collection's container-manage to a node that has none.

The module decides whether it needs one, and keeps it for later tasks. The top of
container_manage.sh lists the variables through which this plugin speaks to it.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

Result = dict[str, Any]

# The states that only look at a node.
READ_ONLY_STATES = ("status", "health", "generations")


def carried_programs() -> dict[str, Path]:
    """Each compressed program, by ARCHITECTURE-SHA256. Only the built collection has any."""
    here = Path(__file__).resolve().parent
    # The build gives each role a copy of this file, for use on the roles path.
    collection = here.parents[2] if here.name == "action_plugins" else here.parents[1]
    return {path.stem: path for path in sorted(collection.glob("programs/*-*.gz"))}


class ActionModule(ActionBase):  # type: ignore[misc]
    """Runs the module, and once more after an upload if it asks for one."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        """Runs the task. A node that has the program costs no more than the module alone."""
        # Not on the class, where ansible-core 2.14's constructor would hide it.
        self._supports_async = True
        result: Result = super().run(tmp, task_vars)
        try:
            result.update(self._run_with_program(task_vars))
        finally:
            # After an async start there is none to remove: the job does that when it ends.
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return result

    def _run_with_program(self, task_vars: dict[str, Any] | None) -> Result:
        programs = carried_programs()
        variables = {"CARRIED_PROGRAMS": " ".join(programs)}
        is_async = bool(self._task.async_val) and not self._connection.has_native_async
        if not programs:
            return self._run_module(task_vars, variables, is_async=is_async)

        # An async job's answer would come too late to ask for an upload.
        probe = {"CARRIED_PROBE": "1"} if is_async else {}
        answer = self._run_module(task_vars, {**variables, **probe}, is_async=False)
        wanted = answer.get("wanted_program")
        if wanted not in programs and not answer.get("program_is_ready"):
            return answer

        # The first run's files may now belong to the user that the task becomes.
        self._remove_tmp_path(self._connection._shell.tmpdir)
        if wanted in programs:
            variables["CARRIED_UPLOAD"] = self._upload(programs[wanted])
            variables["CARRIED_KEEP"] = "0" if self._is_read_only() else "1"
        return self._run_module(task_vars, variables, is_async=is_async)

    def _is_read_only(self) -> bool:
        """Whether the task promises to leave the node as it is."""
        arguments = self._task.args
        options = arguments.get("options")
        state = arguments.get("state")
        if isinstance(options, Mapping):
            state = options.get("state", state)
        return bool(self._task.check_mode) or state in READ_ONLY_STATES

    def _upload(self, program: Path) -> str:
        """Puts a file in the task's temporary directory, and gives its path there."""
        directory = self._make_tmp_path()
        path: str = self._connection._shell.join_path(directory, "container-manage.gz")
        self._transfer_file(str(program), path)
        self._fixup_perms2((directory, path))
        return path

    def _run_module(
        self, task_vars: dict[str, Any] | None, variables: dict[str, str], *, is_async: bool
    ) -> Result:
        """Runs the module under the name that the task gave, which decides its defaults."""
        own = self._task.environment
        self._task.environment = [*(own if isinstance(own, list) else [own]), variables]
        try:
            answer: Result = self._execute_module(task_vars=task_vars, wrap_async=is_async)
        finally:
            self._task.environment = own
        return answer
