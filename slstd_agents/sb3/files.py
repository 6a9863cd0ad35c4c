"""Our saved file, at the places where SB3 would put its own."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

from slstd_agents.agents import Agent, memoryless
from slstd_agents.persistence.saving import load

Location = str | Path | io.BufferedIOBase


def write(target: Location, agent: Agent) -> None:
    if isinstance(target, io.IOBase):
        with TemporaryDirectory() as folder:
            agent.save(path := Path(folder, "buffer"))
            target.write(path.read_bytes())
    else:
        agent.save(target if Path(target).suffix else f"{target}.zip")


def read(source: Location, agent_type: type[Agent], model: object) -> Agent:
    if isinstance(source, io.IOBase):
        with TemporaryDirectory() as folder:
            source.seek(0)
            (path := Path(folder, "buffer")).write_bytes(source.read())
            return read(path, agent_type, model)
    if not Path(source).is_file() and Path(f"{source}.zip").is_file():
        source = f"{source}.zip"
    agent = load(source, model=model)
    if (kind := type(memoryless(agent))) is not agent_type:
        raise ValueError(f"{source} holds a {kind.__name__}, not a {agent_type.__name__}")
    return agent
