"""What `stats` answers with. These are also the fields of `stats --json`. Times are Unix times."""

from typing import Literal, TypedDict

type Grouping = Literal["day", "tag"]


class Period(TypedDict):
    """The runs of one day, or with one tag. Forks are experiments, and do not count as runs."""

    name: str
    runs: int
    failed: int
    accepted: int
    tokens: int


class Test(TypedDict):
    """How one test fared. `trend` has its failure rate in each period, or None where it did not run."""

    id: str
    runs: int
    failures: int
    flaky: bool
    """Whether it both passed and failed with no change to the recorded sources in between."""
    trend: list[float | None]


class FailureGroup(TypedDict):
    """The runs in which one statement raised one type of exception. `trend` counts them in each period."""

    signature: str
    count: int
    first_seen: float
    last_seen: float
    latest: str
    came_back: bool
    """Whether it was recorded again after a fix for it had been accepted."""
    trend: list[float | None]


class Fixes(TypedDict):
    """The patches that `diagnose --fix` proposed. The medians are over the accepted ones."""

    proposed: int
    accepted: int
    rejected: int
    median_seconds: float | None
    median_lines: float | None
    median_files: float | None
    came_back: int
    verdicts: dict[str, int]
    """How many forks with edited sources got each verdict. A `fixed` with doubts counts as `doubted`."""


class Model(TypedDict):
    """The recorded calls of one model. `cost` is in US dollars, or None if the price is unknown."""

    model: str
    calls: int
    errors: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    median_ms: float
    p95_ms: float


class Tool(TypedDict):
    """The calls of one tool that models asked for."""

    tool: str
    calls: int
    errors: int
    median_ms: float


class Golden(TypedDict):
    """How one golden recording fared under `check`."""

    recording: str
    checks: int
    held: int
    last_status: str


class Contract(TypedDict):
    """How one contract fared under `check`."""

    contract: str
    calls: int
    violated: int


class Agents(TypedDict):
    """What the recorded programs asked of models, and how their golden runs and contracts fared."""

    models: list[Model]
    tools: list[Tool]
    golden: list[Golden]
    contracts: list[Contract]


class Stats(TypedDict):
    """The whole answer."""

    recordings: int
    by: Grouping
    periods: list[Period]
    tests: list[Test]
    failures: list[FailureGroup]
    fixes: Fixes
    agents: Agents
    notices: list[str]
