"""Feature files, the packed store, and what is derived from a bag once."""
