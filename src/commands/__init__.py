"""One module for each command, with the class of its result."""
