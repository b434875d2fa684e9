"""Task types for outside services. Each family but git needs an optional extra."""
