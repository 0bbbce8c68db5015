"""Model calls, tool calls, HTTP, SQL and subprocesses in order, decoded from a recording's inputs."""

from replaytrace.analysis.timeline.build import timeline
from replaytrace.analysis.timeline.events import (
    Event,
    HttpExchange,
    Message,
    ModelCall,
    Row,
    Timeline,
    ToolCall,
    ToolRequest,
)
from replaytrace.analysis.timeline.views import details, side_by_side
from replaytrace.analysis.timeline.wire import outgoing

__all__ = [
    "Event",
    "HttpExchange",
    "Message",
    "ModelCall",
    "Row",
    "Timeline",
    "ToolCall",
    "ToolRequest",
    "details",
    "outgoing",
    "side_by_side",
    "timeline",
]
