"""From typed columns to stays, people and events, through one screen for implausible input."""
