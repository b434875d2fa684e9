"""What the web page needs beyond the other routes."""

from streams.api.routing import Routes

routes = Routes()
