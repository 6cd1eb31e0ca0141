"""The HTTP side: the API, the health checks, the metrics and the console."""
