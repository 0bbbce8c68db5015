"""Every question that a front end can ask. The front ends reach recordings through this package alone.

`Session` answers questions about one process of one recording. `library` works on many recordings, and `recorder`
makes new ones. `results`, `changes` and `text` hold the types and helpers that go with the answers.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.query.session import Session

__all__ = ["Session"]


def __getattr__(name: str) -> object:
    # `replaytrace record` imports this package too, and must start quickly.
    if name == "Session":
        from replaytrace.query.session import Session

        return Session
    raise AttributeError(f"module 'replaytrace.query' has no attribute {name!r}")
