"""The HTTP service of `periop serve`."""
