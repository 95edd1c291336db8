"""The part of `episoded run` that lives outside the agent.

    front      the process that was started: passes signals on, and ends as the agent ended
    ├─ witness   tells the front whether a signal went to the whole process group
    └─ watcher   in a session of its own: holds the buffer, and publishes the records
       └─ agent    in the front's process group

Only a parent learns exactly how a process ended, and a supervisor's SIGKILL goes to the process that it
started or to that one's group. So the agent's parent is neither; if the front is killed, it kills the agent.
"""
