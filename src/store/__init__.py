"""The work directory: the cache, which can be rebuilt, and runs, pins and inputs, which are user data."""
