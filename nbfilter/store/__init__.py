"""The model in Redis. docs/storage.md describes the keys."""
