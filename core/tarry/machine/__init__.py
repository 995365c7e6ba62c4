"""The state machine. It is pure: open rows, one fact and the time give row changes and events.

A fact is a function of a `Transition`. People's facts are in `requests` and `decisions`, workers' in
`claims`, and outside services' in `callbacks`. Each changes only what it knows about, and
`flow.apply` then works out what follows: which calls may run, the next model step, the end of the run.
"""
