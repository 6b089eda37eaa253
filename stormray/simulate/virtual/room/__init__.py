"""Making room in the simulator: `workload` has fleets and faults that call for it, and `checks` judges it."""
