"""A project: the agents of one folder, loaded and checked."""

import graphlib
import importlib
import sys
from dataclasses import dataclass
from pathlib import Path

from tarry.agent_files import read_agent
from tarry.definitions import Agent
from tarry.documents import Document, suggest
from tarry.errors import DefinitionError
from tarry.tools import Tool
from tarry.versions import Version
from tarry_worker.loading.approvals import check_conditions
from tarry_worker.loading.sources import Sources
from tarry_worker.loading.toolbox import Toolbox
from tarry_worker.loading.versioning import make_version


@dataclass(frozen=True)
class Deployed:
    version: Version
    tools: dict[str, Tool]


class Project:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.agents: dict[str, Deployed] = {}
        # Agents that are sound as far as can be told, but lack something for now, with the cause.
        self.unavailable: dict[str, str] = {}
        self.documents: dict[str, Document] = {}
        self._written: dict[str, Agent] = {}
        self._sources = Sources(directory, self._written)

    def reload_unavailable(self) -> list[Deployed]:
        """Try the unavailable agents again, and give those that have appeared."""
        waiting = list(self.unavailable)
        for name in waiting:
            try:
                self._deploy(name)
            except DefinitionError as error:
                # The server is up, but lacks what the file names. That must not stop a serving worker.
                self.unavailable = self.unavailable | {name: str(error)}
        return [self.agents[name] for name in waiting if name in self.agents]

    def close(self) -> None:
        self._sources.close()

    def _read(self) -> None:
        folder = self.directory / "agents"
        paths = sorted(
            path for path in folder.glob("[!._]*") if path.suffix.lower() in (".yaml", ".yml", ".py")
        )
        if not paths:
            raise DefinitionError(f"There is no agent in {folder}. Add NAME.yaml there, or run `tarry init`.")
        for path in paths:
            document = Document(f"agents/{path.name}")
            agent = read_agent(path, document)
            if first := self.documents.get(agent.name):
                raise document.error(("name",), f"{first.name} also defines an agent named {agent.name!r}")
            self._written[agent.name], self.documents[agent.name] = agent, document

    def _children_first(self) -> list[str]:
        for name, agent in self._written.items():
            for index, entry in enumerate(agent.tools):
                if entry.agent and entry.agent not in self._written:
                    cause = (
                        f"there is no agent {entry.agent!r}. {suggest(entry.agent, self._written, 'agents')}"
                    )
                    raise self.documents[name].error(("tools", index), cause)
        try:
            return list(
                graphlib.TopologicalSorter({n: self._children(n) for n in self._written}).static_order()
            )
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            index = [entry.agent for entry in self._written[cycle[0]].tools].index(cycle[1])
            cause = f"agents delegate in a cycle: {' -> '.join(cycle)}"
            raise self.documents[cycle[0]].error(("tools", index), cause) from None

    def _children(self, name: str) -> list[str]:
        return [entry.agent for entry in self._written[name].tools if entry.agent]

    def _descendants(self, name: str) -> list[str]:
        found = self._children(name)
        for child in found:
            found += [one for one in self._children(child) if one not in found]
        return found

    def _deploy(self, name: str) -> None:
        agent, document = self._written[name], self.documents[name]
        toolbox = Toolbox(agent, document, self._sources)
        toolbox.fill()
        version = make_version(agent, toolbox.specs, document)
        if toolbox.unavailable:
            self.unavailable = self.unavailable | {name: toolbox.unavailable}
            return
        # An agent's own rules also bind the runs below it.
        below = self._descendants(name)
        if all(child in self.agents for child in below):
            covered = [
                *version.tools,
                *(tool for child in below for tool in self.agents[child].version.tools),
            ]
            check_conditions(agent.approval, covered, document, ("approval",))
        # Replaced, not changed: other threads are reading them.
        self.agents = self.agents | {name: Deployed(version, toolbox.tools)}
        self.unavailable = {other: cause for other, cause in self.unavailable.items() if other != name}


def load_project(directory: Path) -> Project:
    """Put the folder on the import path and load its agents. Raises DefinitionError."""
    project = Project(directory.resolve())
    if str(project.directory) not in sys.path:
        sys.path.insert(0, str(project.directory))
    importlib.invalidate_caches()
    try:
        project._read()
        order = project._children_first()
        project._sources.start_servers()
        for name in order:
            project._deploy(name)
    except BaseException:
        project.close()
        raise
    return project
