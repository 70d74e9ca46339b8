"""The fit of a network of wards to an extract of ward stays."""
