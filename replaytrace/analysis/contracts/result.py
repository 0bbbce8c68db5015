"""The results of testing contracts."""

from dataclasses import dataclass, field


@dataclass
class Violation:
    """One call that broke a contract."""

    contract: str
    message: str
    recording: str
    process: str
    step: int
    """The call's first step, and so the moment to open."""
    function: str
    file: str
    line: int
    command: str = ""


@dataclass
class Tally:
    """How one contract fared. Only its first violations are kept."""

    contract: str
    function: str
    seen: bool = False
    """Whether the function was called at all."""
    calls: int = 0
    violated: int = 0
    violations: list[Violation] = field(default_factory=list)
