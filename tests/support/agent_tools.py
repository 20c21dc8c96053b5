"""Calls the agent's tools in this process."""

import re

from pipeline.agent.context import AgentContext
from pipeline.agent.tools import TOOLS
from tests.support.home import open_home_store


def call_tool(home, name, cwd="/work/app", *, caller_id=None, **arguments):
    """Return the text of the tool `name`, called by the session `caller_id` in the directory `cwd`."""
    tool = next(tool for tool in TOOLS if tool.name == name)
    return tool.call_tool(AgentContext(open_home_store(home), cwd and str(cwd), caller_id), arguments)


def parse_hit_ids(text):
    """Return the session ids in the `text` of a search, in order."""
    return re.findall(r'^id="(.*)" around', text, re.MULTILINE)
