"""Select the labelled claims that a prompt shows as demonstrations."""
