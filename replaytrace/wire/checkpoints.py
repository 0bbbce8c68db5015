"""The files through which the parts of a replay server talk. The sandbox refuses sockets, so they use named pipes.

The **pass** is a plain replay of the recording. Now and then it parks a **checkpoint**: a copy of itself that waits.
The **keeper**, outside the sandbox, decides which checkpoints to keep. A **client** is any rerun.

The pass sends the keeper a line through `ASKS`, and waits for one through `ANSWERS`:

    offer STEP CPU_SECONDS PID COPYABLE  ->  whether to park (1 or 0), and the processor seconds until the next offer
    parked PID LOG_BYTES MILLISECONDS    ->  an empty line. The copy reads the pipe `NEXT`, which the keeper renames
    end CPU_SECONDS                      ->  an empty line

A client makes a run's folder in `WORK`, and sends its name to a checkpoint. The checkpoint forks a watcher, which
writes `STARTED` and later the exit code to `STATUS`, and ends the run if `WANTED` loses its writer. The watcher forks
the copy that does the `JOB`. A checkpoint ends when its pipe has no writer left, so none outlives the keeper.
"""

# In the server's folder, which the sandbox lets be read:
ANSWERS, NEXT, WORK = "answers", "next", "work"
# In WORK, which the pass may write:
ASKS = "asks"
# In WORK for the pass, and in a run's folder for that run:
JOB, OUT, SCRATCH, STDERR = "job", "out", "scratch", "stderr"
# In a run's folder:
STATUS, WANTED = "status", "wanted"
STARTED = "started"
# In a run's OUT. The result counts only if the first is there and the second is not. Else the job runs from the start.
RESUMED, START_OVER = "resumed", "start-over"
