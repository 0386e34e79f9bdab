"""The HTTP and WebSocket server. Only `settings` can be imported without the `server` extra."""
