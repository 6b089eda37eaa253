"""Pydantic models of the four kinds, from which the CRDs and the field reference are generated.

`specs`, `spread` and `gang_strategies` hold the specs, and `statuses` the statuses; `fields` has their base
class and field types. `parse` turns stored JSON into models, `budget` resolves maxSurge and maxUnavailable to
numbers, and `limits` gives the largest sizes that are accepted. `scaler` has the RoleScaler, and `rules` what
the API server refuses beyond types and ranges.
"""
