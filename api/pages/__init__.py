"""The web pages. The server renders them; scripts only keep them current and send commands."""
