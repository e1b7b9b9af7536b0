"""The messages between the runner and an engine. Each is one line of JSON.

The runner sends a `Request`. The engine sends any number of events, and then the answer, whose type
is the request's type parameter.
"""
