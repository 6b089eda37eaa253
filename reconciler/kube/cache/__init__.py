"""The parts of a watch-driven controller, as in client-go's `cache` and `workqueue`.

`informer` lists and watches one kind into a `store`, which indexes the objects and reports each change.
`workqueue` holds the keys that wait to be reconciled, with a backoff for each.
"""
