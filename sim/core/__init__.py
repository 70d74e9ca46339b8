"""What every layer shares and is no model: errors, specifications, random streams, terms and clocks."""
