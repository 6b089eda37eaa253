"""`stormray submit`: the controller as a job on a Ray cluster that need not have Stormray installed.

`submit` starts the job and waits for it. `runtime_env` gathers the code and the libraries that it is sent.
"""
