"""Live inputs: serial ports, UDP sockets and replayed files."""
