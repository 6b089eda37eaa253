"""`stormray demo`: a sandbox, the controller and a service, in one command."""
