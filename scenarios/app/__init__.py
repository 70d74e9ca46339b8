"""The app: forms that write scenario files, and pages that show their reports. It computes nothing itself."""
