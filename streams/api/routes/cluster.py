"""The state of the installation."""

from streams.api.routing import Routes

routes = Routes()
