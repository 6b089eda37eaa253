"""A fleet larger than this machine could run, replayed as bytes through the production actors.

`fleet` generates a fleet of the given `sizes` from `manifests`, onto a `tape` that `server` serves.
`environment` starts that server and a process for each `actor`. `script` changes the fleet step by step, and
`measure` turns the actors' readings into a report's figures.
"""
