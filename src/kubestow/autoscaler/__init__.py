"""The autoscaler: the engine's scale-up and scale-down against a live cluster. The engine decides; this adds time,
state and I/O.

One loop does all that changes a provider's group, a step at a time. What it is about to ask of the provider it first
writes to the NodeGroup's status, so that whoever runs next knows what may have happened. Only `provider` is public.
"""
