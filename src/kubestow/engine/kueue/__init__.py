"""Would Kueue admit a workload, with which flavors, and on which nodes? Mirrors Kueue v0.19 with its default gates."""
