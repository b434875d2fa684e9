"""YAML to a checked, immutable flow."""
