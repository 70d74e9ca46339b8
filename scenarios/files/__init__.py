"""From the bytes of a file to typed columns. Nothing here knows of health care."""
