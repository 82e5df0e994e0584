"""The scheduling framework: the plugin interface, and the runtime that runs a profile's plugins."""
