"""`stormray rollout`, `freeze` and `unfreeze`. They talk only to the API server.

`status` says how far a rollout has come. `history` lists revisions, `template_diff` says what each changed,
and `undo` goes back to one. `restart` starts a rollout of the same template. `actions` pauses, resumes,
promotes and freezes.
"""
