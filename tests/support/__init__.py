"""Real servers and clients for the tests and the benchmarks. All of them stay on loopback."""
