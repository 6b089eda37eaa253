"""What should go or move. Nothing here deletes anything: a service's own shard does.

`scale_in` chooses the replicas to delete so that spread holds, and among equals by `packing`. `rebalance`
chooses the group whose move would repair a service.

The rest makes room, in the rounds of `controller`. For a waiting group, `remedies` tries the `victims` in
order of harm, `search` finds the fewest in one domain, and `successors` checks that those that move can land.
`sharing` spares them all where other groups' victims free enough. `nominator` keeps that domain for the
group, and `maintenance` finds the groups that must leave their nodes. `orders` turns both into what each
service is told.
"""
