"""The parent process: it claims runs and watches its children. Never imports torch."""
