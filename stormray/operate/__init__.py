"""What `stormray status`, `rollout` and `install` read and change. None of it needs the controller."""
