"""The child process: its loop, and what it does when a run fails."""
