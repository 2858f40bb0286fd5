"""One module per command or family of commands. Heavy imports wait inside the functions."""
