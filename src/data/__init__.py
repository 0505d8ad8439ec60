"""Input and output formats. A module that the course's JSON files do not need is imported on first use."""
