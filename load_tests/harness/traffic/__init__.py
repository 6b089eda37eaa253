"""Simulated requests to a fleet. They share no code with the controller's drains.

`pods` reads a pod from a watch, `gateway` routes by one such watch, and `requests` judges by another.
`fleet` has the services that take the requests.
"""
