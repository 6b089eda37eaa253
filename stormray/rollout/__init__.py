"""`stormray rollout`, `freeze` and `unfreeze`. They talk only to the API server.

`status` says how far a rollout has come. `history` lists revisions and undoes a rollout, and `template_diff`
says what each revision changed. `actions` pauses, resumes, promotes and freezes.
"""
