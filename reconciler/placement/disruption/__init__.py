"""What should go or move: `scale_in` chooses the replicas to delete so that spread holds, and `rebalance` the
group whose move would repair a service. Neither deletes anything.
"""
