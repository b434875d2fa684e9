"""The Kafka trigger. It is here, and not among the plugins, since it works on the flow agent's positions."""
