"""Suites of `simuscale survey`, on a real Prometheus."""
