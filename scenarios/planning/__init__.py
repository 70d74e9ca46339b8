"""Capacity planning: measures of visits, warm-up, control variates, what-ifs and the search for beds."""
