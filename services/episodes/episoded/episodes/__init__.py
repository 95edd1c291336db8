"""Projects the log into episodes, messages, agent sessions, files, tasks and jobs."""
