"""The operators in plain torch: test oracle, benchmark baseline, and path for other devices."""
