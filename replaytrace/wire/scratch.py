"""How a fork asks the engine to use the server of `--database`.

The two talk over two named pipes in the rerun's scratch folder. Each message is its length in 8 bytes, then a tuple in
`marshal`'s format. A request names a method of `engine.database.Transaction` and gives its arguments. A reply is why
the fork must end, or None; and the method's result.
"""

REQUESTS, REPLIES = "database.requests", "database.replies"
START, RUN, DESCRIBE, UNDO, COMMIT, CLOSE = METHODS = "start", "run", "describe", "undo", "commit", "close_cursors"
