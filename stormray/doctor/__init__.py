"""`stormray doctor`: what would keep the controller from working, and how to mend it. It changes nothing."""
