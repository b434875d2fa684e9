"""Language models: OpenAI's API, the services that share it, and Anthropic's."""
