"""`stormray topology`.

`levels` chooses the node labels to divide by, and `tree` sums GPUs and groups over those domains. `text`
prints the tree, and `html` makes a page of it with `page.css` and `page.js`.
"""
