"""The database, the broker and the artifact store. Never imports torch."""
