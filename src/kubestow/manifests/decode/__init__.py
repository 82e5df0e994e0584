"""JSON documents as typed objects."""
