"""ProvisioningRequests: finding room for them, booking it, and telling so in their conditions."""
