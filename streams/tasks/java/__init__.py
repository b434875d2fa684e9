"""Kestra's Java plugins, unchanged.

`installing.py` fills the plugin folder, and `types.py` makes task types of what is recorded there, with no
JVM. `call.py` runs one in a JVM from `jvm.py`, whose code is in `bridge/`. Whatever the plugin needs of the
engine it asks of `requests.py`, which has only the task's context to answer with.
"""
