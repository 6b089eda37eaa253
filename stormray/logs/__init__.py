"""The controller's log.

`formatter` writes a record as text or JSON, and `redact` keeps secrets out of it. `stream` sends every line,
Ray's own included, to standard error. `failure` logs the error that ends the controller.
"""
