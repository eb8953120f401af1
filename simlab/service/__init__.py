"""The queue, schedules, HTTP API and web page of `simlab serve`. The server imports no JAX."""
