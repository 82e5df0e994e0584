"""What the controllers and ResourceQuota do while manifests are applied."""
