"""The sections, answers and key figures of the joint model's reports."""
