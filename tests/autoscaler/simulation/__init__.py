"""The real loop on a virtual clock, against a seeded cluster and a provider that misbehaves."""
