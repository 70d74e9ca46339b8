"""From typed columns to stays, people and events."""
