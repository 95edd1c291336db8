"""The part of `episoded run` that runs outside the agent.

    front      the process that the user started: forwards signals, and exits as the agent did
    ├─ probe     tells the front whether a signal went to the whole process group
    └─ watcher   in a session of its own: holds the buffer, and publishes the records
       └─ agent    in the front's process group

Only a parent learns exactly how a process ended. A supervisor sends SIGKILL to the process that it started, or to
that process's group. So the agent's parent is the watcher, which is outside that group and survives to report the
exit. If the front is killed, the watcher kills the agent.
"""
